from pathlib import Path

import numpy as np
import pytest

SCRIPT = Path(__file__).with_name("train_cases.py")
CASES = ["pretrained-rows", "neumf-dense", "dmf-pairs", "dmf-softmax"]


@pytest.fixture(scope="module")
def train(launch, tmp_path_factory):
    def run(processes, *arguments):
        root = tmp_path_factory.mktemp("cases")
        folders = [root / str(index) for index in range(processes)]
        statuses, outputs = launch(folders, SCRIPT, *arguments)
        assert statuses == [0] * processes, "\n".join(outputs)
        return [
            {case: dict(np.load(folder / f"{case}.npz")) for case in CASES} | {"folder": folder}
            for folder in folders
        ]

    return run


@pytest.fixture(scope="module")
def alone(train):
    return train(1)[0]


def assert_same(cases, expected):
    for case in CASES:
        assert (cases[case]["replicas"], expected[case]["replicas"]) == (2, 1)
        for name in set(expected[case]) - {"replicas"}:
            np.testing.assert_allclose(
                cases[case][name], expected[case][name], 1e-4, 2e-5, err_msg=case + name
            )


def test_two_workers_learn_what_one_process_does(train, alone):
    for worker in train(2):
        assert_same(worker, alone)


@pytest.fixture(scope="module")
def two_devices(train):
    return train(1, "mirrored")[0]


@pytest.mark.slow
def test_two_devices_learn_what_one_does(two_devices, alone):
    assert_same(two_devices, alone)


def test_a_compiled_step_runs_on_a_device_that_cannot_hold_int32_variables(two_devices):
    table = np.load(two_devices["folder"] / "off-the-host.npy")
    np.testing.assert_allclose(table[:, 0], [1, 1, 0.5], atol=1e-4)
