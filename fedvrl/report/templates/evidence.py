"""The sections between the gains and the privacy sheet."""

CURVES = """\
{% import "marks" as marks %}
{% macro plot(axis, across, up) %}
<svg class="curve" viewBox="-52 -10 {{ PLOT + 72 }} {{ PLOT + 56 }}" role="img"
  aria-label="{{ up }} against: {{ across }}">
{% for tick in axis.ticks %}
  {% set x, y = ([(tick, tick)] | points(axis))[0] %}
  {% set label = "%g%%" % ((100 * tick) | round(2)) %}
  <path class="grid" d="M{{ x }} 0V{{ PLOT }}M0 {{ y }}H{{ PLOT }}"/>
  <text x="{{ x }}" y="{{ PLOT + 17 }}" text-anchor="middle">{{ label }}</text>
  <text x="-7" y="{{ y + 4 }}" text-anchor="end">{{ label }}</text>
{% endfor %}
<path class="diagonal" d="M0 {{ PLOT }}L{{ PLOT }} 0"/>
<text x="{{ PLOT / 2 }}" y="{{ PLOT + 39 }}" text-anchor="middle">{{ across }}</text>
<text transform="translate(-42 {{ PLOT / 2 }}) rotate(-90)" text-anchor="middle">{{ up }}</text>
{{ caller() }}
</svg>
{% endmacro %}
{% macro line(name, points) %}
<polyline class="m-{{ name }}{{ ' chosen' if name == results.verdict.method }}"
  points="{% for x, y in points %}{{ x }},{{ y }} {% endfor %}"><title>{{ name }}</title></polyline>
{% endmacro %}
<section id="curves" class="together">
<h2>How does it rank, and can its probabilities be trusted?</h2>
<p class="legend">{% for name in found.curves %}{{ marks.method(name, lead) }}{% endfor %}</p>
<div class="pair">
<figure>
{% call plot(RATES, "Negatives flagged by mistake", "Positives found") %}
  {% for name, ran in found.curves.items() %}{{ line(name, ran.roc | points(RATES)) }}{% endfor %}
{% endcall %}
<figcaption><b>ROC curves.</b> The nearer the top left corner, the more positives are found for
the same false alarms. The diagonal is a coin toss.</figcaption>
</figure>
<figure>
{% set axis, name = found.calibration_axis, found.calibrated %}
{% set ran = found.curves[name] %}
{% call plot(axis, "Predicted probability", "Share that were positive") %}
  {% for point in ran.calibration %}
    {% set x, y = [point] | points(axis) | first %}
    <g class="whisker m-{{ name }}">{{ line(name, point | whisker | points(axis)) }}
    <circle cx="{{ x }}" cy="{{ y }}" r="3.5"/></g>
  {% endfor %}
{% endcall %}
<figcaption><b>Calibration of {{ name }}.</b> On the diagonal, a predicted 20% comes true one time
in five. Lines are 95% intervals.
{% if results.evaluation %}
On average it predicts {{ ran.mean_probability | percent }}, and
{{ (results.evaluation.positives / results.evaluation.rows) | percent }} were positive.
{% endif %}
</figcaption>
</figure>
</div>
</section>
"""

LINKAGE = """\
{% import "marks" as marks %}
<section id="linkage">
<h2>How well were people matched?</h2>
{% for name, ran in found.linkages.items() %}
{% set facts, rows = ran.linkage, ran.facts.get("rows", {}).get(lead) %}
<div class="together">
{% if found.linkages | length > 1 %}<h3>{{ marks.method(name, lead) }}</h3>{% endif %}
<dl class="tiles">
  <div><dt>Linked in training</dt><dd><b>{{ facts["links"] | count }}</b>
    {% if rows %}{{ (facts["links"] / rows) | percent }} of {{ lead }}'s rows{% endif %}</dd></div>
  {% if facts.get("f1") is not none %}
  <div><dt>Precision</dt><dd><b>{{ facts["precision"] | percent }}</b>of links are right</dd></div>
  <div><dt>Recall</dt><dd><b>{{ facts["recall"] | percent }}</b>of true matches found</dd></div>
  {% endif %}
  {% if facts.get("estimated_precision") is not none %}
  <div><dt>Estimated precision</dt><dd><b>{{ facts["estimated_precision"] | percent }}</b>
    {{ "roughly, " if facts.get("estimate_is_rough") }}judged without the truth</dd></div>
  {% endif %}
</dl>
{% if facts.get("f1") is none %}
<p>Who is really who was not known to this run, so the links could not be checked, and the number
of missed matches is unknown.</p>
{% endif %}
{% if ran.facts.get("diagnostics") %}
<p>{{ ran.facts["diagnostics"].get("sentences", []) | join(" ") }}</p>
{% endif %}
{% if facts.get("files") %}
<table class="files">
<thead><tr><th scope="col">Training rows of</th><th scope="col" class="number">Rows</th>
  <th scope="col" class="number">Linked</th><th scope="col" class="number">Blank</th>
  <th scope="col" class="number">Duplicates</th></tr></thead>
{% for party, file in facts["files"].items() %}
<tr><th scope="row">{{ party }}</th><td class="number">{{ file["rows"] | count }}</td>
  <td class="number">{{ (facts["links"] / (file["rows"] or 1)) | percent }}</td>
  <td class="number">{{ file["blank"] | count }}</td>
  <td class="number">{{ file["duplicates"] | count }}</td></tr>
{% endfor %}
</table>
{% endif %}
{% set small = ran.facts.get("small_groups") %}
{% if small and (small["merged"] or small["dropped"]) %}
<p class="small">Terms of the model that covered too few linked people: {{ small["merged"] }}
merged, {{ small["dropped"] }} dropped.</p>
{% endif %}
</div>
{% endfor %}
</section>
"""

PARTIES = """\
{% import "marks" as marks %}
<section id="parties" class="together">
<h2>What does each party add?</h2>
{% if found.contributions %}
<p>The AUC that {{ results.verdict.method }} loses when a party's share of the score is left out.
The model is not trained again to make up for it, so this can exceed the gain.
{% if found.contributions | length < results.parties | length %}
{{ lead }} sees only the sum of its partners' shares, so they are valued together.
{% endif %}
</p>
<table class="bars">
{% set largest = found.contributions.values() | max %}
{% for party, lost in found.contributions.items() %}
<tr><th scope="row">{{ party }}</th><td class="number"><b>{{ lost | signed }}</b></td>
  <td class="fill">{{ marks.bar(lost, largest, results.verdict.method) }}</td></tr>
{% endfor %}
</table>
{% endif %}
<div class="cards">
{% for name, party in results.parties.items() %}
<div>
  <h3>{{ name }}</h3>
  <p class="small">{{ "The lead, which has the label." if loop.first
    else "It has the label too." if party.labels else "It has no label." }}
    {% if party.rows is not none %}{{ party.rows | count }} rows.{% endif %}</p>
  <p class="chips">
  {% for column in party.columns[:40] %}<span>{{ column }}</span>{% endfor %}
  {% if party.columns[40:] %}and {{ party.columns[40:] | length | count }} more{% endif %}
  </p>
</div>
{% endfor %}
</div>
</section>
"""

COST = """\
{% import "marks" as marks %}
<section id="cost" class="together">
<h2>What does it cost?</h2>
<p>{% if results.runtime == "nodes" %}Each run was timed at the coordinator, the network included.
{% else %}Every role ran on one machine, so the times leave out the network.
{% endif %}
Traffic is all that went to and from the coordinator, on the {{ results.engine }} engine.</p>
{% set longest = found.joint.values() | map(attribute="seconds") | max | default(0) %}
{% set most = sheets | map(attribute="bytes") | max %}
<table>
<thead><tr><th scope="col">Run</th><th scope="col" class="number">Time</th><td class="wide"></td>
  <th scope="col" class="number">Traffic</th><td class="wide"></td>
  <th scope="col" class="number">Rounds</th><th scope="col" class="wide">Sent by</th></tr></thead>
{% for sheet in sheets %}
{% set ran = results.methods.get(sheet.method) %}
<tr>
  <th scope="row">{{ marks.method(sheet.method, lead) }}</th>
  <td class="number">{% if ran %}{{ ran.seconds | duration }}{% else %}&ndash;{% endif %}</td>
  <td class="wide gauge">{{ marks.bar(ran.seconds, longest, sheet.method) if ran }}</td>
  <td class="number">{{ sheet.bytes | size }}</td>
  <td class="wide gauge">{{ marks.bar(sheet.bytes, most, sheet.method) }}</td>
  <td class="number">{{ sheet.rounds }}</td>
  <td class="wide small">{% for party in results.parties %}
    <div>{{ party }} {{ sheet.sent_by(party) | size }}</div>{% endfor %}</td>
</tr>
{% endfor %}
</table>
</section>
"""
