"""Mock band powers, from a model, a catalogue's runs or a real LoReLi II spectrum."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from .._core.arrays import as_floats, on_host, parameter
from .._core.checks import enforce, is_traced, require_key, within
from .._core.io.files import PathLike
from .._core.multipoles import interpolation
from .._core.numerics import matmul, namespace
from ..errors import InputError
from ..models.emulation import targets
from ..models.emulation.emulator import Emulator
from ..models.library import as_model
from ..models.model import PIVOT, EmulatorModel, Model
from ..simulations import loreli
from ..simulations.catalogue import Catalogue, spectra_at
from ..simulations.model_error import DERIVED
from .bandpowers import Bandpowers
from .binning import Binning, nodes_between, shared_range
from .late import A_HKSZ, Template, late_template
from .measurements import KSZ
from .provenance import MadeBy
from .setups import BAND_CENTRES, Setup, as_setup, bands_within
from .spectra.spectra import Spectra
from .surveys import Survey
from .terms import SpectralTerm, as_terms
from .windows import Windows


def mock(
    parameters: Any,
    *,
    survey: str | Survey | Spectra = "stage4",
    setup: str | Setup = "realistic",
    model: Any = None,
    emulator: Emulator | PathLike | None = None,
    ell: Any = None,
    delta_ell: Any = None,
    windows: Windows | None = None,
    a_hksz: Any = None,
    template: Template = "gorce",
    terms: SpectralTerm | Iterable[SpectralTerm] = (),
    key: jax.Array | None = None,
) -> Any:
    """A model's spectrum, with the survey's errors. `model` and `emulator` are as for `fit`.

    A model with no late signal of its own gets `a_hksz`, by default 2.9, of the template. The bands
    are `windows`, or are at `ell`; by default those of the paper that the model and noise cover.
    With a `key` the band powers get a draw of the noise; without one they are exact. Arrays of
    parameters give a stack, for `fit_many`. `parameters` also has those of any `terms`.

    If `survey` is a telescope's `Spectra`, so is the mock. Its foregrounds are typical, but for any
    that `parameters` has. For example, `mock(galaxies, survey=Survey.named("so-lat").spectra())`.
    """
    given = model if emulator is None else emulator
    model, terms, truth = as_model(model, emulator), as_terms(terms), {"a_bias": 1.0}
    foregrounds: Mapping[str, Any] = {}
    if isinstance(survey, Spectra):
        check_no_bands(ell, delta_ell, windows)
        low, high = shared_range(model, template)
        binning = Binning.at(np.unique(nodes_between(*survey.ell[[0, -1]].clip(low, high))))
        foregrounds = survey.foregrounds.typical
        truth |= foregrounds
    else:
        binning = Binning.of(model, template, ell, windows, survey := Survey.named(survey))
    if isinstance(parameters, Mapping):
        own = [
            "a_hksz",
            *foregrounds,
            *(name for term in terms for name in (term.name, *term.nuisances)),
        ]
        truth |= {name: parameter(name, parameters[name]) for name in own if name in parameters}
        parameters = {name: value for name, value in parameters.items() if name not in own}
    if missing := [n for term in terms for n in (term.name, *term.nuisances) if n not in truth]:
        raise InputError(f"a mock with these terms needs a value for {', '.join(missing)}")
    if a_hksz is not None or model.needs_template:
        truth["a_hksz"] = truth.get("a_hksz", A_HKSZ) if a_hksz is None else a_hksz
    if "a_hksz" in truth and not model.needs_template:
        raise InputError("this model has its own late signal, and so no a_hksz")
    found = model(parameters, binning.nodes)
    truth = (
        model.values_of(parameters) | truth | {n: on_host(found.derived[n]) for n in model.derived}
    )
    spectrum = on_host(found.patchy) + on_host(found.late)
    for term in terms:
        spectrum = spectrum + truth[term.name][..., None] * term(binning.nodes, truth)
    origin = mock_origin(model), MadeBy.of(model, given)
    return _observe(binning, spectrum, truth, origin, survey, setup, delta_ell, template, key)


def check_no_bands(*given: Any) -> None:
    if any(own is not None for own in given):
        raise InputError("spectra have bands of their own: give no ell, delta_ell or windows")


def mock_origin(model: Model) -> str:
    return f"a mock from {'the emulator of: ' * isinstance(model, EmulatorModel)}{model.name}"


def catalogue_mocks(
    catalogue: Catalogue,
    rows: Any,
    *,
    survey: str | Survey = "stage4",
    setup: str | Setup = "realistic",
    ell: Any = None,
    delta_ell: Any = None,
    a_hksz: Any = A_HKSZ,
    template: Template = "gorce",
    key: jax.Array | None = None,
) -> Bandpowers:
    """Like `mock`, on the spectra of these rows of a catalogue, such as `Training.held_out`."""
    ell = bands_within(catalogue.ell) if ell is None else np.asarray(as_floats(ell))
    enforce([within("ell", ell, catalogue.ell[0], catalogue.ell[-1], "the catalogue's range")])
    rows = catalogue.checked_rows(rows)
    levels, vectors = targets.encode(catalogue)
    ln_patchy, derived, _ = targets.decode(vectors[rows], levels)
    patchy = spectra_at(ell, catalogue.ell, ln_patchy)
    truth = {name: values[rows] for name, values in catalogue.varied.items()}
    truth |= {"a_hksz": a_hksz, **dict(zip(DERIVED, derived.T, strict=True))}
    origin = f"a mock on a run of: {catalogue.name}", MadeBy(catalogue.name)
    return _observe(Binning.at(ell), patchy, truth, origin, survey, setup, delta_ell, template, key)


def loreli_mock(
    run: int = loreli.FIDUCIAL_RUN,
    *,
    survey: str | Survey = "stage4",
    setup: str | Setup = "realistic",
    a_hksz: Any = A_HKSZ,
    template: Template = "gorce",
    key: jax.Array | None = None,
) -> Bandpowers:
    """Like `mock`, on the real spectrum of a LoReLi II run with its damping corrected."""
    ell, patchy = loreli.corrected_spectrum(run)
    truth = loreli.run_parameters(run) | {"a_hksz": a_hksz}
    if run == loreli.FIDUCIAL_RUN:
        truth["tau"] = loreli.FIDUCIAL_TAU
    about = f"a mock on the real spectrum of LoReLi II run {run}, damping corrected"
    origin = about, MadeBy.from_origin(about)
    patchy = patchy[np.isin(ell, BAND_CENTRES)]
    binning = Binning.at(BAND_CENTRES)
    return _observe(binning, patchy, truth, origin, survey, setup, None, template, key)


def _observe(
    binning: Binning,
    spectrum: Any,
    truth: dict[str, Any],
    origin: tuple[str, MadeBy | None],
    survey: str | Survey | Spectra,
    setup: str | Setup,
    delta_ell: Any,
    template: Template,
    key: jax.Array | None,
) -> Any:
    setup = as_setup(setup)
    if "a_hksz" in truth:
        a_hksz = on_host(parameter("a_hksz", truth["a_hksz"]))
        enforce([within("a_hksz", a_hksz, 0, 100)])
        spectrum = spectrum + a_hksz[..., None] * late_template(binning.nodes, template)
    about: Any = {"origin": origin[0], "made_by": origin[1], "setup": setup, "template": template}
    if isinstance(survey, Spectra):
        return _as_spectra(survey, binning.nodes, spectrum, truth, key).with_changes(**about)
    survey = Survey.named(survey)
    d_ell, errors = binning(spectrum), binning.noise(survey, setup, delta_ell).errors(spectrum)
    about["origin"] += foregrounds_note(survey, setup)
    if key is not None:
        normals = on_host(jax.random.normal(require_key(key), d_ell.shape))
        d_ell = d_ell + (
            errors["sigma"] * normals if "sigma" in errors else coloured(normals, **errors)
        )
    return Bandpowers(
        binning.ell,
        d_ell,
        **errors,
        windows=binning.windows,
        truth=truth,
        survey=survey.name,
        **about,
    )


def foregrounds_note(survey: Survey, setup: Setup) -> str:
    if survey.uses_channels(setup):
        return "; its errors marginalise the foregrounds, the calibration and the primary CMB"
    return "; its errors take the foregrounds' mean and the primary CMB as known"


def _as_spectra(
    like: Spectra, nodes: np.ndarray, ksz: Any, truth: dict[str, Any], key: Any
) -> Spectra:
    """A model that gives one multipole alone takes the data set's own shape."""
    if is_traced(ksz, *truth.values()):
        raise InputError("a mock of a telescope's spectra cannot be traced")
    if nodes.size == 1:
        at_pivot, ksz = ksz[..., 0], ksz * like.ksz_template(like.ell)
    else:
        found = (
            ksz
            @ interpolation(tuple(nodes), np.append(like.ell, PIVOT).clip(nodes[0], nodes[-1])).T
        )
        at_pivot, ksz = found[..., -1], found[..., :-1]
    d_ell = like.predicted({name: truth[name] for name in like.foregrounds.typical}, ksz)
    if key is not None:
        d_ell += coloured(
            on_host(jax.random.normal(require_key(key), d_ell.shape)), like.covariance
        )
    return like.with_changes(d_ell=d_ell, truth=truth | {KSZ: at_pivot}, observed="")


def coloured(normals: Any, covariance: Any) -> Any:
    """Standard normals on a last axis, given this covariance."""
    return matmul(namespace(covariance).linalg.cholesky(covariance), normals[..., None])[..., 0]
