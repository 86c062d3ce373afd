"""Cookies and request headers that are known not to name the caller.

A wrong entry can show one caller another's response, and a missing one only turns a replay into a 422. So a prefix
is listed only if its owner puts no identity under it. Header names are in lower case, with `-` for `_`.
"""

import re


class _Names:
    """Names with spaces between them. One that ends in `*` is a prefix."""

    def __init__(self, *groups: bytes) -> None:
        names = b" ".join(groups).split()
        self._whole = frozenset(name for name in names if not name.endswith(b"*"))
        self._prefixes = tuple(name[:-1] for name in names if name.endswith(b"*"))

    def __contains__(self, name: bytes) -> bool:
        return name in self._whole or name.startswith(self._prefixes)


# Segment's and RudderStack's ids are left out, because apps use them to know a guest.
_NEUTRAL_COOKIES = _Names(
    # Analytics.
    b"""_ga _ga_* _gid _gat _gat_* _dc_gtm_* __utma __utmb __utmc __utmt __utmv __utmz FPID FPLC FPGSID _clck _clsk
    _hjSession_* _hjSessionUser_* _hjAbsoluteSessionInProgress _hjFirstSeen _hjIncludedIn* _hjTLDTest _hp2_* _pk_id.*
    _pk_ses.* _pk_ref.* _sp_id.* _sp_ses.* __hstc __hssc __hssrc hubspotutk _mkto_trk _ym_uid _ym_d _ym_isad _ym_visorc
    AMCV_* AMCVS_* s_cc s_sq s_vi s_fid s_ecid s_ppv mbox mboxEdgeCluster utag_main utag_main_* AMP_MKTG_* fs_uid fs_lua
    _cs_c _cs_id _cs_s _vwo_* _vis_opt_* optimizelyEndUserId _chartbeat* _parsely_* Hm_lvt_* Hm_lpvt_* sbjs_*
    analytics_session_id analytics_session_id.last_access""",
    # Advertising.
    b"""_gcl_* _gac_* FPAU __gads __gpi __eoi _fbp _fbc _uetsid _uetvid _uetmsclkid _ttp _tt_enable_cookie ttcsid
    ttcsid_* _pin_unauth _epik _derived_epik _scid _scid_r _sctr _rdt_uuid _rdt_cid _twclid li_fat_id cto_bundle
    __qca _pubcid __adroll_fpc __ar_v4 __kla_id""",
    # Consent.
    b"""OptanonConsent OptanonAlertBoxClosed OTAdditionalConsentString OTGPPConsent CookieConsent CookieScriptConsent
    cookieconsent_status cookieyes-consent cookielawinfo-checkbox-* euconsent-v2 eupubconsent-v2 addtl_consent usprivacy
    didomi_token _iub_cs-* cmplz_* notice_behavior notice_preferences notice_gdpr_prefs osano_consentmanager
    osano_consentmanager_uuid axeptio_* borlabs-cookie FCCDCF FCNEC""",
    # Bot management and fraud checks.
    b"""__cf_bm _cfuvid cf_clearance __cfruid __cfwaitingroom __cfseq _abck ak_bmsc bm_sz bm_sv bm_mi bm_s bm_so bm_ss
    bm_lso datadome _px _px2 _px3 _pxhd _pxvid _pxde pxcts incap_ses_* visid_incap_* nlbi_* reese84 aws-waf-token
    _GRECAPTCHA __stripe_mid __stripe_sid forterToken""",
    # Real user monitoring.
    b"""_dd_s _dd_s_v2 dtCookie dtPC dtSa dtLatC rxVisitor rxvt ai_user ai_session NRAGENT NREUM ADRUM ADRUM_BT*
    _splunk_rum_sid cwr_s cwr_u""",
    # Load balancers.
    b"""AWSALB AWSALBCORS AWSALBTG AWSALBTGCORS AWSALBAPP-* AWSELB AWSELBCORS GCLB GCILB __cflb ARRAffinity
    ARRAffinitySameSite ApplicationGatewayAffinity ApplicationGatewayAffinityCORS ASLBSA ASLBSACORS TiPMix
    x-ms-routing-name INGRESSCOOKIE BIGipServer* akaalb_* heroku-session-affinity DO-LB""",
)
# Mixpanel, PostHog and Amplitude put the project's token in the name.
_is_project_cookie = re.compile(rb"mp_[0-9a-f]{32}_mixpanel|ph_phc_\w+_posthog|AMP_[0-9a-f]{10}").fullmatch

# Headers that keep the original host or path are left out: they are steady, and a tenant may be named there.
_ATTEMPT_HEADERS = _Names(
    # Tracing.
    b"""traceparent tracestate baggage b3 x-b3-* x-datadog-* sentry-trace newrelic x-newrelic-id x-newrelic-transaction
    x-newrelic-synthetics x-cloud-trace-context grpc-trace-bin x-dynatrace x-dynatrace-application x-dtpc x-dtc
    x-dtreferer ot-tracer-* x-ot-span-context jaeger-debug-id elastic-apm-traceparent x-instana-t x-instana-s
    x-instana-l sw8 sw8-x x-honeycomb-trace singularityheader request-context correlation-context x-ms-request-root-id
    x-request-start x-queue-start""",
    # Proxies and ingress controllers.
    b"""forwarded via cdn-loop x-forwarded-for x-forwarded-proto x-forwarded-protocol x-forwarded-port x-forwarded-ssl
    x-forwarded-scheme x-forwarded-server x-original-forwarded-for x-scheme x-real-ip x-real-port x-client-ip
    x-client-port x-cluster-client-ip true-client-ip x-varnish x-unique-id""",
    # Envoy, Istio, Linkerd and Knative.
    b"""x-envoy-attempt-count x-envoy-is-timeout-retry x-envoy-expected-rq-timeout-ms x-envoy-external-address
    x-envoy-internal x-envoy-decorator-operation x-envoy-force-trace x-envoy-max-retries x-envoy-retry-on
    x-envoy-retry-grpc-on x-envoy-retriable-* x-envoy-upstream-rq-* x-envoy-upstream-stream-duration-ms
    x-envoy-hedge-on-per-try-timeout x-envoy-downstream-service-node x-envoy-peer-metadata x-envoy-peer-metadata-id
    l5d-dst-canonical l5d-dst-override l5d-orig-proto l5d-remote-ip l5d-ctx-trace l5d-ctx-deadline l5d-reqid l5d-retry-*
    l5d-timeout k-proxy-request k-network-hash knative-serving-revision grpc-timeout grpc-previous-rpc-attempts""",
    # Cloudflare.
    b"""cf-ray cf-visitor cf-ew-via cf-connecting-ip cf-connecting-ipv6 cf-connecting-o2o cf-pseudo-ipv4 cf-ipcountry
    cf-ipcity cf-ipcontinent cf-iplatitude cf-iplongitude cf-region cf-region-code cf-metro-code cf-postal-code
    cf-timezone cf-device-type cf-bot-score cf-verified-bot cf-threat-score cf-ja3-hash cf-ja4""",
    # CloudFront.
    b"""x-amz-cf-id cloudfront-forwarded-proto cloudfront-is-* cloudfront-viewer-address cloudfront-viewer-asn
    cloudfront-viewer-city cloudfront-viewer-country* cloudfront-viewer-latitude cloudfront-viewer-longitude
    cloudfront-viewer-metro-code cloudfront-viewer-postal-code cloudfront-viewer-time-zone cloudfront-viewer-tls
    cloudfront-viewer-http-version cloudfront-viewer-header-* cloudfront-viewer-ja3-fingerprint
    cloudfront-viewer-ja4-fingerprint x-amzn-tls-version x-amzn-tls-cipher-suite""",
    # Fastly, Akamai and Azure.
    b"""fastly-ff fastly-ssl fastly-client fastly-client-ip fastly-orig-accept-encoding x-timer akamai-origin-hop
    akamai-grn akamai-bot akamai-reputation x-akamai-edgescape x-akamai-config-log-detail
    x-azure-ref x-azure-clientip x-azure-socketip x-azure-requestchain x-azure-requestchainv2 x-azure-ja4-fingerprint
    x-akamai-device-characteristics x-arr-log-id client-ip""",
    # Google, Vercel, Netlify and Fly.
    b"""x-appengine-city x-appengine-citylatlong x-appengine-country x-appengine-region x-appengine-user-ip
    x-appengine-request-log-id x-appengine-timeout-ms x-cloudtasks-taskretrycount x-cloudtasks-taskexecutioncount
    x-cloudtasks-tasketa x-cloudtasks-taskpreviousresponse x-cloudtasks-taskretryreason x-client-geo-location
    x-vercel-id x-vercel-ip-* x-vercel-forwarded-for x-vercel-proxied-for x-vercel-edge-region x-vercel-deployment-url
    x-vercel-ja3-digest x-vercel-ja4-digest x-vercel-proxy-signature x-vercel-proxy-signature-ts
    x-nf-client-connection-ip x-nf-geo fly-client-ip fly-region fly-forwarded-port fly-forwarded-proto fly-forwarded-ssl
    fly-traceparent fly-tracestate""",
    # The retries and telemetry of SDKs.
    b"""x-stripe-client-* x-stainless-* amz-sdk-invocation-id amz-sdk-request amz-sdk-retry x-amz-date x-ms-date
    x-goog-api-client x-fern-* x-retry-count x-retry-attempt retry-attempt x-attempt x-requested-with x-client-version
    x-app-version postman-token""",
    # Browsers. Other Sec- headers can carry a session or a token.
    b"""sec-fetch-* sec-ch-* sec-gpc sec-purpose sec-speculation-tags sec-browsing-topics device-memory downlink dpr ect
    rtt save-data viewport-width requestverificationtoken""",
    # Semel's sink, and other senders of Standard Webhooks.
    b"""webhook-id webhook-timestamp webhook-signature svix-id svix-timestamp svix-signature first-sent-at""",
)
# Every vendor has its own name for these. `idempoten` covers Idempotency-Redrive.
_has_attempt_word = re.compile(rb"user-?agent$|(request|correlation|trace|span)-?id$|idempoten|[cx]srf").search

_STANDARD_HEADERS = _Names(
    b"""a-im accept accept-charset accept-datetime accept-encoding accept-language access-control-request-headers
    access-control-request-method alt-used available-dictionary cache-control connection content-digest
    content-disposition content-encoding content-language content-length content-location content-md5 content-range
    content-transfer-encoding content-type date depth digest dnt early-data expect host http2-settings if-match
    if-modified-since if-none-match if-range if-unmodified-since keep-alive last-event-id link max-forwards mime-version
    odata-maxversion odata-version origin overwrite pragma prefer priority proxy-connection range referer repr-digest
    slug te timeout trailer transfer-encoding upgrade upgrade-insecure-requests user-agent via want-content-digest
    want-digest want-repr-digest warning"""
)


def is_neutral_cookie(name: bytes) -> bool:
    """Whether a third party's script or a proxy sets this cookie for its own use."""
    return name in _NEUTRAL_COOKIES or bool(_is_project_cookie(name))


def describes_attempt(name: bytes) -> bool:
    """Whether this header describes the attempt, its route or the software, and so may differ between retries."""
    return name in _ATTEMPT_HEADERS or bool(_has_attempt_word(name))


def is_standard_header(name: bytes) -> bool:
    """Whether this is one of HTTP's ordinary request headers, which carry no credential."""
    return name in _STANDARD_HEADERS
