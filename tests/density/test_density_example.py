"""The picture of the migration guide."""

import compare_densities


def test_example_is_closer_to_the_true_densities_than_scipy(tmp_path):
    for scipy_distance, distance in compare_densities.main(tmp_path / "density.png"):
        assert distance < scipy_distance / 2
    assert (tmp_path / "density.png").read_bytes().startswith(b"\x89PNG")
