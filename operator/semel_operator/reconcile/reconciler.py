"""Writes config and tokens from the view, and tells the pods. Nothing here waits for a status or for a pod."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from semel_core.api.answers.sinks import SinkStatus
from semel_operator import metrics, names
from semel_operator.kube import Kube
from semel_operator.reconcile import desired, objects, status
from semel_operator.reconcile.cluster_cache import ClusterCache
from semel_operator.reconcile.desired import Plan, Wanted
from semel_operator.reconcile.objects import Json, Pod, Resource, Service
from semel_operator.reconcile.observe import Fleet
from semel_operator.reconcile.status import ResourceState
from semel_operator.reconcile.writer import Writer

CONFIG_CALLS = 8
TOKEN_CALLS = 4
TOKENS_PER_ROUND = 32  # then statuses may follow, and newer resources get their turn
# Each write of the sinks' config makes every sink pod read it all, so a burst of edits is gathered into few writes.
GATHER_SECONDS_PER_EDIT = 0.15
MAX_GATHER_SECONDS = 4.0
SINK_PODS_SECONDS = 5.0  # they are listed: a kind has one watch, and that of pods selects the gateways


@dataclass
class Installation:
    namespace: str
    store_url: str
    sink_url: str
    anchor: Json
    root_key: str


class Reconciler:
    """It must be given a view that is loaded: a sink that the view lacks is taken out of the config."""

    def __init__(
        self, home: Installation, view: ClusterCache, new_fleet: Callable[[], Fleet], changed: asyncio.Event
    ) -> None:
        self.tokens_due = asyncio.Event()
        self.sink_pods_due = asyncio.Event()
        self.writing_tokens = False
        self._home = home
        self._view = view
        self._new_fleet = new_fleet
        self._changed = changed
        self._kube = Kube(CONFIG_CALLS)
        self._configs = Writer(self._kube, view)
        self._tokens = Writer(Kube(TOKEN_CALLS), view)
        self._planner = desired.SinkPlanner()
        self._policies: dict[str, Plan] = {}
        self._sinks: dict[str, Plan] = {}
        self._sinks_config: tuple[Wanted, ...] = ()
        self._token_secrets: dict[str, Wanted] = {}  # by the resource's uid
        self._minted_with = ""
        self._pods: dict[str, list[Pod]] = {}  # by policy
        self._gateways: dict[str, Fleet] = {}
        self._sink_pods = new_fleet()
        self._knows_sink_pods = False

    async def write_config(self) -> float | None:
        with metrics.RECONCILE_SECONDS.time():
            edits = await self._view.refresh(self._kube)
            self._plan()
            self.tokens_due.set()
            valid = [plan for plan in self._policies.values() if plan.files]
            await asyncio.gather(self._write_sinks(), *map(self._write_policy, valid))
        self._changed.set()
        if edits > 1:
            await asyncio.sleep(min((edits - 1) * GATHER_SECONDS_PER_EDIT, MAX_GATHER_SECONDS))
        return self._configs.next_retry([*self._sinks_config, *map(desired.policy_config, valid)])

    async def write_tokens(self) -> float | None:
        due = [secret for secret in self._token_secrets.values() if self._tokens.is_due(secret)]
        self.writing_tokens = len(due) > TOKENS_PER_ROUND
        if not due:
            return self._tokens.next_retry(self._token_secrets.values())
        await asyncio.gather(*map(self._tokens.keep, due[:TOKENS_PER_ROUND]))
        self._changed.set()
        return 0

    async def find_sink_pods(self) -> float:
        bodies = self._kube.list(objects.POD, self._home.namespace, labels=f"{names.COMPONENT_LABEL}=sink")
        pods = [pod async for body in bodies if objects.is_ready(body) and (pod := objects.read_pod(body))]
        self._sink_pods.set_pods(pods)
        self._knows_sink_pods = True
        return SINK_PODS_SECONDS

    def verdicts(self, queues: dict[str, SinkStatus]) -> Iterator[tuple[Resource, ResourceState]]:
        services: dict[str, list[Service]] = defaultdict(list)
        for service in self._view.services.items.values():
            services[service.namespace].append(service)
        for key, plan in self._policies.items():
            policy = plan.resource
            obstacles = [self._tokens.obstacle(self._token_secrets[policy.uid])]
            obstacles += [self._configs.obstacle(desired.policy_config(plan))] if plan.files else []
            pods, observed = self._pods.get(key, []), self._gateways[key].observed
            yield policy, status.judge_policy(plan, obstacles, pods, services[policy.namespace], observed)
        if not self._knows_sink_pods:
            return
        observed = self._sink_pods.observed
        shared = [self._configs.obstacle(wanted) for wanted in self._sinks_config]
        for key, plan in self._sinks.items():
            obstacles = [self._tokens.obstacle(self._token_secrets[plan.resource.uid])]
            # Another sink's edit, on its way or stuck, is no concern of a sink that the pods already have.
            if not (plan.version and observed and all(seen.shows(key, plan.version) for seen in observed)):
                obstacles += shared
            yield plan.resource, status.judge_sink(plan, obstacles, observed, queues.get(key))

    def describe(self) -> Json:
        def show(plans: dict[str, Plan]) -> Json:
            return {
                key: {"generation": plan.version and plan.version.generation, "problem": plan.problem}
                for key, plan in plans.items()
            }

        return {"policies": show(self._policies), "sinks": show(self._sinks)}

    def _plan(self) -> None:
        view, home = self._view, self._home
        self._policies = {key: self._plan_policy(policy) for key, policy in view.policies.items.items()}
        shared = f"{home.namespace}/{names.SINKS_CONFIG}"
        written = desired.written_files(view.config_maps.items.get(shared), view.secrets.items.get(shared))
        self._sinks = self._planner.plan(view.sinks.items.values(), view.secrets.items.values(), written)
        self._sinks_config = desired.sinks_config(self._sinks, home.namespace, home.anchor)
        self._plan_tokens()
        self._find_gateways()

    def _plan_policy(self, policy: Resource) -> Plan:
        known = self._policies.get(policy.key)
        return known if known and known.resource == policy else desired.plan_policy(policy)

    def _plan_tokens(self) -> None:
        home = self._home
        minted = self._token_secrets if self._minted_with == home.root_key else {}
        self._minted_with = home.root_key
        self._token_secrets = {
            plan.resource.uid: minted.get(plan.resource.uid)
            or desired.token_secret(plan.resource, home.root_key, store_url=home.store_url, sink_url=home.sink_url)
            for plan in (*self._policies.values(), *self._sinks.values())
        }

    def _find_gateways(self) -> None:
        self._pods = defaultdict(list)
        for pod in self._view.pods.items.values():
            self._pods[pod.policy].append(pod)
        for key in self._gateways.keys() - self._policies.keys():
            self._gateways.pop(key).set_pods([])
        for key in self._policies:
            if key not in self._gateways:
                self._gateways[key] = self._new_fleet()
            self._gateways[key].set_pods(pod for pod in self._pods[key] if pod.has_gateway)

    async def _write_policy(self, plan: Plan) -> None:
        config, gateways = desired.policy_config(plan), self._gateways[plan.resource.key]
        if await self._configs.keep(config):
            gateways.touch()
        if plan.version and self._configs.is_written(config):
            gateways.expect({plan.resource.key: plan.version})

    async def _write_sinks(self) -> None:
        # In any order: a sink pod waits until a sink's files are of one edit.
        wrote_secret, wrote_config = await asyncio.gather(*map(self._configs.keep, self._sinks_config))
        if wrote_secret or wrote_config:
            self._sink_pods.touch(twice=wrote_secret)
            self.sink_pods_due.set()
        if all(map(self._configs.is_written, self._sinks_config)):
            self._sink_pods.expect({key: plan.version for key, plan in self._sinks.items() if plan.version})
