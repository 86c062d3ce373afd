from semel_gateway.well_known import describes_attempt, is_neutral_cookie, is_standard_header

MAY_NAME_THE_CALLER = b"""
    authorization proxy-authorization cookie from signature signature-input dpop client-cert client-cert-chain
    cf-access-jwt-assertion cf-access-client-id cf-access-authenticated-user-email cf-cert-subject-dn cf-worker
    x-forwarded-user x-forwarded-email x-forwarded-client-cert x-forwarded-access-token x-forwarded-host
    x-forwarded-prefix x-original-uri x-envoy-original-path x-envoy-jwt-payload x-envoy-downstream-service-cluster
    l5d-client-id x-consumer-id x-credential-identifier x-amzn-oidc-identity x-amzn-mtls-clientcert x-amz-security-token
    x-goog-authenticated-user-id x-goog-iap-jwt-assertion x-appengine-user-email cloudfront-viewer-cert-subject
    x-vercel-oidc-token x-azure-fdid x-ms-client-principal fastly-key akamai-user-risk fly-src sec-session-id
    sec-websocket-protocol sec-token-binding stripe-account stripe-signature x-business-id content-owner accept-tenant
"""


def test_no_header_that_may_name_the_caller_is_well_known():
    assert [name for name in MAY_NAME_THE_CALLER.split() if describes_attempt(name) or is_standard_header(name)] == []


def test_headers_that_describe_the_attempt():
    names = b"""
        user-agent x-amz-user-agent x-request-id x-kong-request-id x-amzn-trace-id uber-trace-id x-b3-sampled cf-ray
        x-csrf-token x-xsrf-token x-stripe-client-telemetry sec-fetch-user sec-ch-ua webhook-signature svix-signature
        idempotency-redrive first-sent-at x-envoy-attempt-count cloudfront-viewer-country-name x-stainless-retry-count
    """
    assert [name for name in names.split() if not describes_attempt(name)] == []


def test_neutral_cookies():
    neutral = b"_ga _ga_1A2B3C _gid _fbp OptanonConsent AWSALB __cf_bm _dd_s ph_phc_a1_posthog AMP_0123456789"
    assert [name for name in neutral.split() if not is_neutral_cookie(name)] == []


def test_no_cookie_that_may_name_the_caller_is_neutral():
    names = b"""
        sid session JSESSIONID PHPSESSID connect.sid _game_session _gateway_session _gitlab_session cart guest_id route
        AWSELBAuthSessionCookie-0 CF_Authorization AppServiceAuthSession ajs_anonymous_id ajs_user_id XSRF-TOKEN _GA
        mp_session ph_session AMP_TOKEN NSC_AAAC *
    """
    assert [name for name in [b"", *names.split()] if is_neutral_cookie(name)] == []
