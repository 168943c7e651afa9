import gzip
import json
import random
import re

import pytest

from interlock_diagnosis.summary import summarise
from interlock_topology.errors import InputError
from support import nccl

LOG = nccl.output(["gpu01", "7f3a"], peak=123.45)
XML = """\
<system version="1">
  <cpu numaid="0">
{}  </cpu>
</system>
""".format(
    "".join(
        f"""\
    <pci busid="0000:{n}0:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:{n}1:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="{n}"><nvlink target="0000:f0:00.0" count="18"/></gpu>
      </pci>
      <pci busid="0000:{n}2:00.0" class="0x020700" link_speed="16.0 GT/s PCIe" link_width="16">
        <nic><net name="mlx5_{n}" speed="200000"/></nic>
      </pci>
    </pci>
"""
        for n in range(3)
    )
)


def figures(text):
    return {key: value for key, value in summarise(text).items() if key != "nccl_messages"}


@pytest.mark.parametrize(
    "tag",
    [
        "[1,0]<stdout>:",
        "[1,0]<stdout>: ",
        "Fri Jan  8 08:00:00 2027[1,0]<stdout>:",
        "[prterun-gpu01-77@1,0]<stdout>: ",
        " 0: ",
        "[0] ",
        "gpu01: ",
        "2027-01-09T08:00:00.120Z ",
        "\x1b[0m",
    ],
)
def test_a_launchers_tags_change_nothing(tag):
    assert figures("".join(tag + line for line in LOG.splitlines(True))) == figures(LOG)


def test_nccls_messages_may_split_a_row_after_any_figure():
    rng = random.Random(0)
    messages = [
        "gpu01:41:42 [0] NCCL INFO Launch mode Parallel\n",
        "7f3a:41:42 [1] NCCL INFO 64 Bytes -> Algo 0 proto 0 time 49.6\n",
        "[2027-01-09 08:00:00] gpu01:41:42 [0] NCCL INFO comm 0x7f rank 0\n",
        "\ngpu01:41:42 [0] misc/ibvwrap.cc:94 NCCL WARN Call to ibv_open_device failed\n",
    ]

    def interrupted(word):
        return word[0] + rng.choice([*messages, *[""] * 8])

    for _ in range(50):
        # The size, count and type are printed in one piece.
        text = re.sub(r"(?<=float).*", lambda rest: re.sub(r"\S+", interrupted, rest[0]), LOG)
        assert figures(text) == figures(LOG), text


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("size count type redop time algbw busbw error", "8 2 float sum {} 2e-07"),
        ("size count type root time algbw busbw error", "8 2 float 0 {} 0e+00"),
        ("size count type time algbw busbw error", "8 2 float {} N/A"),
        ("size count type redop time algbw busbw error", "8 2 int8 {} 0e+00"),
        ("size count type redop root cputime algbw busbw #wrong", "8 2 f8e4m3 none -1 {} 0"),
        (
            "size count type redop root time algbw busbw #wrong i_min i_max i_p99 i_cv%",
            "8 2 float sum -1 {} 0 900 901 902 903",
        ),
    ],
)
@pytest.mark.parametrize("timestamp", [False, True])
def test_the_header_says_where_the_figures_are(header, row, timestamp):
    again = re.search(r"\w*time.*", header)[0]
    second = row[row.index("{") :].format("1.1e+07 5.00 7.50")
    (run,) = summarise(
        f"# {header} {again}{' timestamp' * timestamp}\n"
        f"{row.format('99.5 4.00 6.25')} {second}{' 2027-01-09 08:00:00' * timestamp}\n"
        "# Out of bounds values : 0 OK\n# Avg bus bandwidth : 6.875\n"
    )["runs"]
    assert (run["peak_out_of_place_gbytes"], run["peak_in_place_gbytes"]) == (6.25, 7.5)
    assert run["status"] == "finished"


def test_wrong_sums_show_in_a_row_or_in_the_footer():
    wrong = nccl.output(["a", "b"], wrong=1.2e6)
    for text in (wrong, wrong.partition("# Out of")[0], LOG.replace("0 OK", "2 FAILED")):
        assert summarise(text)["status"] == "wrong_sums"


def test_a_log_cut_anywhere_is_never_finished_and_invents_no_figure():
    for end in range(LOG.index("# Coll"), LOG.index("# Avg") + 20):
        summary = summarise(LOG[:end])
        assert summary["status"] == "cut_short"
        assert summary["peak_busbw_gbytes"] in (None, 61.73, 111.11, 123.45)


def test_several_tests_in_one_log_keep_their_own_results(cli, tmp_path):
    file = tmp_path / "out.log"
    file.write_text(nccl.failure(["a", "b"]) + nccl.output(["a", "b"], 40, test="alltoall") + LOG)
    shown = json.loads(cli("preflight", file, "--json").stdout)
    assert (shown["status"], shown["peak_busbw_gbytes"], shown["ranks"]) == ("failed", 123.45, 4)
    assert [(run["collective"], run["status"]) for run in shown["runs"]] == [
        ("all_reduce", "failed"),
        ("alltoall", "finished"),
        ("all_reduce", "finished"),
    ]
    assert re.search(r"alltoall +finished +4 +3 +40.00", cli("preflight", file).stdout)


@pytest.mark.parametrize("text", [LOG, XML], ids=["log", "xml"])
def test_a_file_is_read_as_people_save_it(cli, tmp_path, text):
    pasted = f"$ cat file\n\n{text}$ exit\n".replace("\n", "\r\n")
    file = tmp_path / "saved"
    for data in (pasted.encode("utf-16"), gzip.compress(text.encode("utf-8-sig"))):
        file.write_bytes(data)
        assert json.loads(cli("preflight", file, "--json").stdout) == summarise(text)


@pytest.mark.parametrize(
    ("bus_id", "old", "new"),
    [
        ("0000:12:00.0", 'width="16"', 'width="8"'),
        ("0000:21:00.0", "32.0", "2.5"),
        ("0000:00:00.0", "32.0", "16.0"),
    ],
)
def test_a_device_is_downgraded_against_others_like_it(cli, tmp_path, bus_id, old, new):
    assert summarise(XML)["downgraded"] == []  # its NICs are all a generation behind its GPUs
    before, _, after = XML.partition(bus_id)
    file = tmp_path / "topo.xml"
    file.write_text(before + bus_id + after.replace(old, new, 1))
    shown = json.loads(cli("preflight", file, "--json").stdout)
    assert (shown["gpus"], shown["nics"], shown["downgraded"]) == (3, 3, [bus_id])
    assert re.search(f"Downgraded .* {bus_id}: .* where one like it", cli("preflight", file).stdout)


def test_an_unknown_link_is_not_a_downgrade_and_fewer_nvlinks_are_a_warning():
    odd = XML.replace("16.0 GT/s PCIe", "Unknown", 1).replace('"18"', '"16"', 1)
    summary = summarise(odd.replace("200000", "100000", 1))
    assert summary["downgraded"] == []
    assert summary["warnings"] == [
        "0000:01:00.0 has 16 NVLinks, where a GPU like it has 18",
        "0000:02:00.0 has a port at 100 Gbit/s, where a NIC like it has 200",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" \n", "the file is empty"),
        ("hello", "neither NCCL's topology XML nor what nccl-tests prints"),
        ('<!DOCTYPE system [<!ENTITY a "aaaa">]>\n' + XML, "line 1: the XML has a DOCTYPE"),
        (XML.replace("mlx5_0", "&a;"), "line 8: the XML is damaged or cut short (undefined entity"),
        (XML[:400], "cut short"),
        (XML + XML, "junk after document element"),
        ("<system>" + '<pci busid="1">' * 100_000, "nested more than 32 deep"),
        ("<graphs version='1'/>", "starts with 'graphs'"),
        ("<system><cpu/></system>", "no <pci> device"),
        ("<system><pci/></system>", "has no busid"),
        ("<system>" + " " * 2**23, "larger than the limit of 8 MiB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_is_refused_with_its_cause(cli, tmp_path, text, cause):
    (tmp_path / "bad").write_text(text)
    message = cli("preflight", tmp_path / "bad", status=1).stderr
    assert cause in message
    assert message.count("\n") == 1


@pytest.mark.parametrize("sample", [LOG + nccl.failure(["a", "b"]), XML], ids=["log", "xml"])
def test_mangled_files_give_valid_json_or_a_refusal(sample):
    rng = random.Random(5)
    pieces = re.findall(r"\s+|\w+|.", sample)
    odd = ["nan", "-inf", "1e999", "9" * 5000, "²", "٣", "\n", "<", '"', "&", "N/A", "", "busbw"]
    read = 0
    for _ in range(500):
        mangled = list(pieces)
        for _ in range(rng.choice([1, 1, 3, 30])):
            at = rng.randrange(len(mangled))
            mangled[at : at + rng.choice([0, 1, 1, 9])] = [rng.choice(rng.choice([odd, pieces]))]
        try:
            json.dumps(summarise("".join(mangled)), allow_nan=False)
            read += 1
        except InputError:
            pass
    assert read > 30
