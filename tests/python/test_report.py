"""What net.report writes. The tests that need a browser run where Chromium is installed."""

import json
import re
import shutil
import subprocess
from collections import OrderedDict
from html import unescape
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
import torch
from support import INT8, Net, Point, install
from torch import nn

import netfold

NAMES = ["</script><img src=x>", '"q" \\N\\', "a&amp;b", "=1+1", "<!--", "%DATA%", "é模型"]
SVG = "{http://www.w3.org/2000/svg}"


class Page(HTMLParser):
    def __init__(self, net, folder):
        super().__init__()
        self.path = folder / "report.html"
        try:
            net.report(self.path)
        except netfold.Error as error:
            if "without Graphviz" in str(error):
                pytest.skip("built without Graphviz")
            raise
        self.tags = []
        self.feed(self.path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        if self.tags and self.tags[-1][1].get("id") == "data" and text.strip():
            self.data = json.loads(text)

    def drawn(self, kind, drawing=0):
        """The text of each SVG group of a class."""
        groups = ElementTree.fromstring(self.data["drawings"][drawing]["svg"]).iter(f"{SVG}g")
        return [
            "\n".join(line.text for line in group.iter(f"{SVG}text")).replace("\xa0", " ")
            for group in groups
            if kind in group.get("class", "").split()
        ]


def odd_names():
    x = torch.randn(4, 2)
    layers = OrderedDict((name, nn.Linear(2 + i, 3 + i)) for i, name in enumerate(NAMES))
    net = netfold.wrap(nn.Sequential(layers), x)
    install(net, Point.module_post(NAMES[0]), lambda x: x * 1.1, name='<i a="b">')
    return net


def test_names_stay_text_and_nothing_is_fetched(tmp_path):
    page = Page(odd_names(), tmp_path)
    assert [row["path"] for row in page.data["modules"]] == ["", *NAMES]
    assert [text.partition(" · ")[0] for text in page.drawn("heavy")] == NAMES
    assert page.drawn("hooked")[0].endswith('◆ <i a="b">')
    assert [tag for tag, _ in page.tags].count("script") == 2
    assert not [tag for tag, attributes in page.tags if {"src", "href"} & set(attributes)]


def test_layers_show_bits_sparsity_and_error(tmp_path):
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8), nn.ReLU(True), nn.Linear(8, 2))
    x = torch.randn(16, 8)
    net = netfold.wrap(model, x, ignored_scopes=["0"])
    sparsity = {"algorithm": "magnitude_sparsity", "sparsity_init": 0.25, "target_scopes": "3"}
    quantization = {**INT8["compression"], "weights": {"bits": 4}}
    netfold.compress(net, {"compression": [sparsity, quantization]}, [x])
    before, hooks = net(x), len(net.hooks)

    rows = Page(net, tmp_path).data["layers"]
    found = [(row["path"], row["weight_bits"], row["input_bits"], row["sparsity"]) for row in rows]
    assert found == [("0", None, None, 0), ("1", 4, 8, 0), ("3", 4, 8, 0.25)]
    snr = 10 * (model(x).square().sum() / (before - model(x)).square().sum()).log10()
    assert rows[0]["snr_db"] == "Infinity"
    assert rows[2]["snr_db"] == pytest.approx(snr.item(), abs=1e-3)
    assert torch.equal(net(x), before) and len(net.hooks) == hooks and model.training


def test_a_loop_is_drawn_once(tmp_path):
    def body(self, x):
        for _ in range(5):
            x = self.cell(x).tanh()
        return x

    page = Page(netfold.wrap(Net(body, cell=nn.Linear(4, 4)), torch.randn(1, 4)), tmp_path)
    assert [text.splitlines()[1] for text in page.drawn("loop")] == 2 * ["loop, 5 calls"]
    assert len(page.drawn("carried")) == 1 and page.data["layers"] == []


def test_big_graphs_collapse_and_lose_no_operator(tmp_path):
    blocks = [nn.Sequential(nn.Linear(2, 2), nn.ReLU()) for _ in range(70)]
    net = netfold.wrap(nn.Sequential(*blocks), torch.randn(1, 2))
    page = Page(net, tmp_path)
    drawings = page.data["drawings"]
    assert 1 < len(drawings) <= 200
    assert max(len(page.drawn("node", i)) for i in range(len(drawings))) <= 60 + len(["in", "out"])
    tips = {box["tip"] for drawing in drawings for box in drawing["boxes"].values()}
    assert {node.address for node in net.graph.nodes} <= tips


def test_a_model_without_weights_in_memory(tmp_path):
    with torch.device("meta"):
        net = netfold.wrap(nn.Linear(4, 4), torch.empty(1, 4))
    install(net, Point.weight("weight"), lambda weight: weight * 2)
    data = Page(net, tmp_path).data
    assert data["total"]["macs"] == 16 and data["layers"][0]["snr_db"] is None


CLICKS = """<script>
const column = () => [...byId("modules").tBodies[0].rows].map((row) => row.cells[0].textContent);
const seen = [0, 1, 2].map(() => (byId("modules").querySelectorAll("th")[2].click(), column()));
document.title = JSON.stringify([seen, document.querySelectorAll("img, i").length]);
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_sorts_the_table_without_errors(tmp_path):
    path = Page(odd_names(), tmp_path).path
    path.write_text(path.read_text().replace("</body>", f"{CLICKS}</body>"))
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    flags += ["--enable-logging=stderr", f"--user-data-dir={tmp_path}/profile", "--dump-dom"]
    result = subprocess.run(["chromium", *flags, path], capture_output=True, text=True, check=True)
    assert "CONSOLE" not in result.stderr
    seen, injected = json.loads(unescape(re.search("<title>(.*?)</title>", result.stdout)[1]))
    assert seen == [["(all)", *NAMES[::-1]], [*NAMES, "(all)"], ["(all)", *NAMES]]
    assert injected == 0
