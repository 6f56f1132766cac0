import numpy as np

from setfleet.policy import tensor_file
from tests.fakes import same_weights


def test_arrays_come_back_equal_however_they_lay_in_memory(tmp_path):
    grid = np.arange(12.0).reshape(3, 4)
    arrays = {"transposed": grid.T, "strided": grid[:, ::2], "scalar": np.array(3.0), "empty": grid[:0]}
    (tmp_path / "file").write_bytes(tensor_file.encode("bundle", {}, arrays))
    assert same_weights(tensor_file.read(tmp_path / "file", "bundle")[1], arrays)
