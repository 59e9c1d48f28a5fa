import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxksz as jk

ROWS = [["1500", "2.75", "0.5"], ["3000", "3.4", "3e-2"], ["9500", "-4.5", "0.125"]]
CLEAN = "ell,D_ell,sigma\n1500,2.75,0.5\n3000,3.4,0.03\n9500,-4.5,0.125\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "bands.txt"

    def read(content, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return jk.Bandpowers.read(path, **options)

    return read


def assert_clean(data):
    np.testing.assert_allclose(np.c_[data.ell, data.d_ell, data.sigma], np.array(ROWS, float))


@pytest.mark.parametrize(
    "title",
    [
        "",
        "kSZ band powers",
        "2027 kSZ forecast",
        "Run 12958, Stage IV+ (mock)",
        "# made on 1 2 2027",
        "D_ell of SPT",
    ],
)
@given(
    separator=st.sampled_from([" ", "   ", ",", ", ", "\t", ";", " \t"]),
    header=st.sampled_from(
        [[], ["ell", "D_ell", "sigma"], ["ELL", "d_ELL", "Sigma"], ["# l", "Dl", "err"]]
    ),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\n\n", "\n,,\n", " \n \n"]),
    mark=st.sampled_from(["", "\ufeff"]),
)
def test_every_ordinary_layout_gives_one_answer(read, title, separator, header, ending, mark):
    lines = [title, *(separator.join(cells) for cells in [header, *ROWS])]
    assert_clean(read(mark + ending.join(lines)))


@pytest.mark.parametrize(
    "content",
    [
        "sigma,note,ell,D_ell\n0.5,a,1500,2.75\n0.03,b,3000,3.4\n0.125,c,9500,-4.5\n",
        "ell;D_ell;sigma\n1500;2,75;0,5\n3000;3,4;0,03\n9500;-4,5;0,125\n",
        '"ell","D_ell [µK²]","sigma (uK^2)"\n"1500","2.75","0.5"\n3000,3.4,0.03,\n9500,-4.5,0.125',
        "# columns: D_ell ell sigma\n2.75 1.5e3 .5\n3.4 3000 3D-2 # note\n# gap\n-4.5 9500. 0.125",
        ("D_ell in µK²\n" + CLEAN).encode("cp1252"),
    ],
)
def test_other_layouts_give_the_same_answer(read, content):
    assert_clean(read(content))


@pytest.mark.parametrize(
    "content, cause",
    [
        ("", "is empty"),
        ("ell,D_ell,sigma\n", "no rows of numbers"),
        (CLEAN.replace("3.4", "nan"), "line 3: d_ell is NaN"),
        (CLEAN.replace("0.03", "-0.03"), r"sigma must be positive and finite, not -0\.03"),
        (CLEAN.replace("0.03", "0"), "sigma must be positive"),
        (CLEAN.replace(",0.03", ""), "line 3: 2 values"),
        (CLEAN.replace("1500", "#N/A"), "line 2: ell is '#N/A'"),
        (CLEAN.replace("2.75,0.5", "n/a,n/a"), "line 2: d_ell is 'n/a'"),
        (CLEAN.replace("2.75,0.5", "missing,missing"), "line 2: d_ell is 'missing'"),
        (CLEAN.replace("3000", "1500"), "1500 is listed more than once"),
        (CLEAN.replace("1500", '"1,500"'), "ambiguous"),
        (CLEAN.replace("D_ell", "C_ell"), r"typical D_ell = 4.8\d*e\+06"),
        (CLEAN.replace("sigma", "weight"), "must name one column sigma.*names known are"),
        (CLEAN.replace("D_ell", "D_ell [uK^4]"), "the unit must be"),
        ("1500 2.7x 0.5\n3000 3.4 0.03\n", r"line 1: d_ell is '2\.7x'"),
        ("1 1500 2.7 0.5\n", "4 columns and no header"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("# jaxksz band powers, format version 3\n" + CLEAN, "newer"),
        ("1500 1 1\n" * 2001, "the limit is 2000"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_bad_tables_name_the_cause(read, content, cause):
    with pytest.raises(jk.InputError, match=cause):
        read(content)


@pytest.mark.parametrize(
    "errors, cause",
    [
        ({"covariance": [[1, 2], [2, 1]]}, "not positive definite"),
        ({"covariance": [[1, 1], [1, 1]]}, "not positive definite"),
        ({"covariance": [[1, 0.5], [0, 1]]}, "not symmetric"),
        ({"covariance": [[1, np.nan], [np.nan, 1]]}, "must be finite"),
        ({"covariance": np.eye(3)}, "has shape"),
        ({"sigma": [1, 1], "covariance": np.eye(2)}, "either sigma or covariance"),
    ],
)
def test_bad_errors_are_refused(errors, cause):
    with pytest.raises(jk.InputError, match=cause):
        jk.Bandpowers([2000, 3000], [3, 3.4], **errors)


def test_written_band_powers_read_back_with_their_covariance(tmp_path, read):
    data = jk.Bandpowers([2000, 3000], [3, 1 / 3], covariance=[[4, 1], [1, 9]], origin="ell\n1 2 3")
    data.write(tmp_path / "bands.csv")
    np.testing.assert_equal(jk.Bandpowers.read(tmp_path / "bands.csv").covariance, data.covariance)
    data.write(tmp_path / "bands.csv", covariance=tmp_path / "cov.csv")
    loaded = jk.Bandpowers.read(tmp_path / "bands.csv", covariance=tmp_path / "cov.csv")
    np.testing.assert_equal((loaded.d_ell, loaded.covariance), (data.d_ell, data.covariance))
    assert read("2000 3\n3000 4", covariance=tmp_path / "cov.csv").sigma.tolist() == [2, 3]
    with pytest.raises(jk.InputError, match="not the root of the diagonal"):
        read("2000 3 1\n3000 4 1", covariance=tmp_path / "cov.csv")


def test_a_cut_keeps_each_bands_errors_and_window():
    windows = jk.Windows.top_hat([1000, 2000, 3000, 4000, 5000])
    covariance = np.eye(4) + np.outer([1, 2, 3, 4], [1, 2, 3, 4])
    data = jk.Bandpowers(windows.centres, [1, 2, 3, 4], covariance=covariance, windows=windows)
    cut = data.between(2000, 3499.5)
    assert cut.d_ell.tolist() == [2, 3] and cut.covariance.tolist() == [[5, 6], [6, 10]]
    np.testing.assert_allclose(cut.windows.centres, [2499.5, 3499.5])
    assert jk.Bandpowers.stack([data, data]).between(ell_min=4000).d_ell.tolist() == [[4], [4]]
    with pytest.raises(jk.InputError, match="no band has its ell from 6000"):
        data.between(6000)
