"""The examples run, and their results match their descriptions."""

import subprocess
import sys

import pytest

import classify_images
import find_outliers
import particle_library
import spectra


def test_a_derivative_helps_with_spectra_and_intervals_cover():
    errors, coverage = spectra.main()
    assert errors[2] < min(errors[0], 0.15)
    assert 0.84 < coverage < 0.96


def test_confident_predictions_are_more_accurate(tmp_path):
    is_correct, is_confident = classify_images.main(tmp_path / "digits.png")
    assert 0.97 < is_correct.mean() < is_correct[is_confident].mean()
    assert (tmp_path / "digits.png").read_bytes().startswith(b"\x89PNG")


def test_both_kinds_of_outlier_are_flagged():
    flagged = find_outliers.main()
    assert 0.005 < flagged.pop("ordinary") < 0.04
    assert min(flagged.values()) > 0.9


def test_particles_give_their_density_and_field():
    density, error = particle_library.main()
    assert density == pytest.approx(1, abs=0.03)
    assert error < 0.01


def test_particles_do_not_load_scikit_learn():
    code = "import runpy, sys; runpy.run_path(sys.argv[1]); sys.exit('sklearn' in sys.modules)"
    subprocess.run([sys.executable, "-P", "-c", code, particle_library.__file__], check=True)
