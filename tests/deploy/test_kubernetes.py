import asyncio
import re
import shutil

import kubernetes_validate
import pytest
import yaml
from cloudcoil.models.keda import v1alpha1 as keda

from cli.options import variable
from shared.settings import ServeSettings
from tests.support.chat import ask, exactly, midway, whole
from tests.support.processes import ROOT
from tests.support.programs import output_of

COMPONENTS = ["gpu", "keda", "shared-models", "shared-prompt-cache"]
OLDEST_KUBERNETES = "1.30"


def render(folder, components, edits=None):
    """The objects by kind and name, after editing the kustomization as a user would."""
    shutil.copytree(ROOT / "deploy/kubernetes", folder, dirs_exist_ok=True)
    text = (folder / "kustomization.yaml").read_text()
    for old, new in {**{f"# - {name} ": f"- {name} " for name in components}, **(edits or {})}.items():
        assert old in text
        text = text.replace(old, new)
    (folder / "kustomization.yaml").write_text(text)
    objects = yaml.safe_load_all(output_of("kustomize", "build", folder))
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}


def pod_of(objects, name):
    return objects["Deployment", f"llamarelay-{name}"]["spec"]["template"]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return render(tmp_path_factory.mktemp("plain"), [])


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    return render(tmp_path_factory.mktemp("full"), COMPONENTS)


def test_every_object_fits_its_schema(plain, full):
    for each in [*plain.values(), *(each for key, each in full.items() if plain.get(key) != each)]:
        if each["apiVersion"] == "keda.sh/v1alpha1":
            # These models drop a field that they do not know, so a misspelled one shows as a difference.
            model = getattr(keda, each["kind"]).model_validate(each)
            assert model.model_dump(mode="json", by_alias=True, exclude_unset=True) == each
        else:
            kubernetes_validate.validate(each, OLDEST_KUBERNETES, strict=True)


def test_every_selector_finds_its_pods(full):
    labels = {
        name: each["spec"]["template"]["metadata"]["labels"]
        for (_, name), each in full.items()
        if "template" in each.get("spec", {})
    }
    for (kind, name), each in full.items():
        if kind in ("Service", "PodDisruptionBudget", "Deployment", "StatefulSet"):
            selector = each["spec"]["selector"]
            wanted = selector.get("matchLabels", selector).items()
            assert [owner for owner in labels if wanted <= labels[owner].items()] == [name]
        elif kind in ("HorizontalPodAutoscaler", "ScaledObject"):
            assert "replicas" not in full["Deployment", each["spec"]["scaleTargetRef"]["name"]]["spec"]


@pytest.mark.parametrize("name", ["api", "worker"])
def test_a_pod_gets_only_real_settings_and_time_to_drain(plain, name):
    pod = pod_of(plain, name)["spec"]
    (container,) = pod["containers"]
    names = [*plain["ConfigMap", container["envFrom"][0]["configMapRef"]["name"]]["data"]]
    for entry in container["env"]:
        assert set(re.findall(r"\$\((\w+)\)", entry.get("value", ""))) <= set(names)
        names.append(entry["name"])
    known = {variable(setting) for setting in ["model", *ServeSettings.model_fields]}
    assert {name for name in names if name.startswith("LLAMARELAY_")} <= known
    assert pod["enableServiceLinks"] is False
    sleep_s = int(container["lifecycle"]["preStop"]["exec"]["command"][1]) if name == "api" else 0
    assert pod["terminationGracePeriodSeconds"] > sleep_s + ServeSettings().grace + 2


def test_components_give_the_worker_a_gpu_and_a_shared_volume(full):
    pod = pod_of(full, "worker")["spec"]
    (container,) = pod["containers"]
    assert container["image"].startswith("registry.example.com/llamarelay-worker-cuda:")
    assert container["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert {"name": "models", "persistentVolumeClaim": {"claimName": "llamarelay-models"}} in pod["volumes"]


def test_a_component_gives_the_workers_one_prompt_cache_that_fits_its_volume(full):
    pod = pod_of(full, "worker")["spec"]
    (container,) = pod["containers"]
    env = {entry["name"]: entry.get("value") for entry in container["env"]}
    (mount,) = (
        each for each in container["volumeMounts"] if each["mountPath"] == env["LLAMARELAY_CACHE_DIR"]
    )
    (volume,) = (each for each in pod["volumes"] if each["name"] == mount["name"])
    claim = full["PersistentVolumeClaim", volume["persistentVolumeClaim"]["claimName"]]["spec"]
    assert claim["accessModes"] == ["ReadWriteMany"]
    assert int(env["LLAMARELAY_CACHE_DISK_MB"]) < 1000 * int(
        claim["resources"]["requests"]["storage"].removesuffix("Gi")
    )
    assert list(env).index("REDIS_PASSWORD") < list(env).index("LLAMARELAY_REDIS_URL")


async def test_keda_reads_the_jobs_of_the_configured_model(tmp_path, stack):
    edits = {
        "namespace: llamarelay": "namespace: lab",
        "NAME=HuggingFaceTB/SmolLM2-1.7B-Instruct": "NAME=test/scripted",
        "SLOTS=16": "SLOTS=1",
    }
    (trigger,) = render(tmp_path, ["keda"], edits)["ScaledObject", "llamarelay-worker"]["spec"]["triggers"]
    metadata = trigger["metadata"]
    path = metadata["url"].removeprefix("http://llamarelay-api.lab.svc:8000")
    assert (path, metadata["targetValue"]) == ("/status", "1")
    items, key, value, field = re.fullmatch(
        r'(\w+)\.#\((\w+)=="(.+)"\)\.(\w+)', metadata["valueLocation"]
    ).groups()
    client = await stack.api(declare_model=["another", value])

    async def measure():
        return next(item[field] for item in (await client.get(path)).json()[items] if item[key] == value)

    assert await measure() == 0
    await stack.worker(slots=1, step_s=0.05)
    running, _ = await midway(client, exactly(1000), chunks=1)
    waiting = asyncio.create_task(whole(client, ask()))
    await stack.until_jobs(waiting=1, running=1)
    assert await measure() == 2
    running.cancel()
    await waiting
