"""Real results to make reports from, each computed once a session."""

from functools import cache
from html.parser import HTMLParser
from pathlib import Path
from tempfile import TemporaryDirectory

from clients.party import ScoringContext
from simulations import compare
from simulations.federation import Federation
from strategies.hosting.parties import Parties
from strategies.hosting.run_plan import RunPlan
from tests import studies

SCRIPT = "<script>document.title='run'</script>"
IMAGE = '"><img src=absent.png>'
AWKWARD = [SCRIPT, IMAGE, "[red]x[/red]", "=1+1", "{{ 7 * 7 }}", "x" * 150]


@cache
def everything():
    """Three parties and every method."""
    study = studies.study(700, parties=3, labels="all")
    methods = "local,local-trees,ideal,linked,linked-labels,rados,dp-rados,drl,radoboost"
    return compare(study, methods, engine="shares")


@cache
def opened():
    """The two methods whose moments a study can have opened."""
    study = studies.study(300, labels="all").replace(privacy={"blind_solve": False})
    return compare(study, "linked,rados", engine="shares")


@cache
def as_on_nodes():
    """A real coordinator's plan, followed by unseeded parties in this process."""
    study = studies.study(900, parties=3, labels="all")
    with TemporaryDirectory() as scratch:
        federation = Federation(study, Path(scratch))
        for party in federation.parties.values():
            party.seed, party.scoring = None, ScoringContext(Path(scratch).joinpath)
            party.on_run = lambda plan, own=party: setattr(
                own, "model_dir", Path(scratch, plan.method)
            )
        parties = Parties(
            federation.grid, dict(zip(study.names, federation.grid.get_node_ids(), strict=True))
        )
        return RunPlan.of(study, "local,local-trees,linked,dp-rados", "shares").follow(parties)


@cache
def awkward_study():
    """The label, and each party's columns, are named like markup and formulas."""
    names = dict(zip(["outcome", "x0", "x1", "x2", "x3", "shade"], AWKWARD, strict=True))
    return studies.split(
        studies.table(500).rename(columns=names),
        SCRIPT,
        positive="insolvent",
        shared=["zone"],
        parties={"bank": AWKWARD[1:3], "insurer": AWKWARD[3:]},
    )


@cache
def awkward():
    """With no public bounds, dp-rados is skipped with a reason that quotes the columns."""
    study = awkward_study().replace(columns={})
    return compare(study, "local,linked,rados,dp-rados", engine="clear")


class Page(HTMLParser):
    """The tags of a page, and the text that a reader sees."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self._text = set(), [], []
        self.feed(html)

    @property
    def text(self):
        return " ".join("".join(self._text).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        if self.lasttag != "style" or not data.strip():
            self._text.append(data)
