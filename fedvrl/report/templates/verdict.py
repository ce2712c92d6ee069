"""The verdict and the table of gains, which the page and the notebook share."""

MARKS = """\
{% macro method(name, lead) %}
<span class="method m-{{ name }}"><i></i><span>{{ name | named(lead) }}
<code>{{ name }}</code></span></span>
{% endmacro %}

{% macro bar(value, largest, name) %}
<span class="bar m-{{ name }}"><i style="width: {{ value | bar(largest) }}"></i></span>
{% endmacro %}

{% macro protection(kind) %}
<span class="tag p-{{ kind.name | lower }}">{{ kind.title }}</span>
{% endmacro %}

{% macro interval(gain, axis, y, style) %}
<g class="{{ style }}">
<line x1="{{ axis.at(gain.low) }}" x2="{{ axis.at(gain.high) }}" y1="{{ y }}" y2="{{ y }}"/>
<circle cx="{{ axis.at(gain.auc) }}" cy="{{ y }}" r="4.5"/></g>
{% endmacro %}

{% macro gain(gain) %}
{% if gain %}
<b>{{ gain.auc | signed }}</b><small>{{ gain.low | signed }} to {{ gain.high | signed }}</small>
{% else %}&ndash;{% endif %}
{% endmacro %}
"""

VERDICT = """\
<section id="verdict" class="verdict {{ results.verdict.answer | replace(' ', '-') }}">
  <h2>{{ results.verdict.answer | capitalize }}</h2>
  <p class="lede">{{ found.in_plain_words }}</p>
  {% if found.tiles %}
  <dl class="tiles">
  {% for tile in found.tiles %}
    <div><dt>{{ tile.name }}</dt><dd><b>{{ tile.figure }}</b>{{ tile.detail }}</dd></div>
  {% endfor %}
  </dl>
  {% endif %}
  <p class="small">{{ results.verdict.reason }}</p>
</section>
{% for caution in found.cautions %}
<p class="caution"><b>{{ caution.heading }}</b> {{ caution.text }}</p>
{% endfor %}
"""

GAINS = """\
{% import "marks" as marks %}
{% set axis = found.gain_axis %}
{% if found.scored %}
<table class="gains">
<thead><tr>
  <th scope="col">Method</th><th scope="col" class="number">AUC</th>
  <th scope="col" class="number">Gain</th><th scope="col" class="number">As deployed</th>
  <th scope="col" class="plot"><svg height="18" role="img" aria-label="Gain in AUC">
  {% for tick in axis.ticks %}
    <text x="{{ axis.at(tick) }}" y="13" text-anchor="middle">{{ axis.label(tick) }}</text>
  {% endfor %}
  </svg></th>
  <th scope="col" class="number wide">Error</th>
</tr></thead>
<tbody>
{% for name, ran in found.scored.items() %}
<tr{% if name == results.verdict.method %} class="chosen"{% endif %}>
  <th scope="row">{{ marks.method(name, lead) }}</th>
  <td class="number">{{ ran.auc | figure }}
    {% if ran.auc_deployed %}<small>({{ ran.auc_deployed | figure }})</small>{% endif %}</td>
  <td class="number">{{ marks.gain(name != "local" and ran.gain) }}</td>
  <td class="number">{{ marks.gain(name != "local" and ran.gain_deployed) }}</td>
  <td class="plot m-{{ name }}"><svg height="52" aria-hidden="true">
  {% for tick in axis.ticks %}
    <line class="{{ 'grid' if tick else 'zero' }}" x1="{{ axis.at(tick) }}" x2="{{ axis.at(tick) }}"
      y1="0" y2="100%"/>
  {% endfor %}
  {% if name != "local" and ran.gain_deployed %}
    {{ marks.interval(ran.gain, axis, "35%", "measured") }}
    {{ marks.interval(ran.gain_deployed, axis, "67%", "deployed") }}
  {% else %}
    {{ marks.interval(ran.gain, axis, "50%", "measured") }}
  {% endif %}
  </svg></td>
  <td class="number wide">{{ ran.error | percent }}</td>
</tr>
{% endfor %}
</tbody>
</table>
<p class="small">Lines are 95% intervals. <i class="dot"></i> <b>As measured:</b>
{% set joined_by = results.evaluation.joined_by if results.evaluation else "nothing" %}
{% if joined_by == "nothing" %}on the held-out rows.
{% elif joined_by == "evaluation table" %}on the study's joined evaluation table.
{% else %}on the held-out people whom every party has, joined by the {{ joined_by }}.
{% endif %}
{% if joined_by in ("truth", "linkage") %}
<i class="dot open"></i> <b>As deployed:</b> on all {{ results.evaluation.held_out | count }}
held-out rows, joined by the real linkage, with {{ lead }}'s own model serving the rest.
{% endif %}
{% if found.scored.values() | selectattr("auc_deployed") | first %}
An AUC in brackets is as deployed.
{% endif %}
Error is the share classed wrongly at a probability of one half.</p>
{% endif %}
{% for name, ran in results.methods.items() %}
{% if name not in found.scored %}
<p class="aside"><b>{{ name }} ran, and was not scored.</b></p>
{% endif %}
{% for warning in ran.warnings %}<p class="aside"><b>{{ name }}:</b> {{ warning }}</p>{% endfor %}
{% endfor %}
{% for name, why in results.skipped.items() %}
<p class="aside"><b>Skipped {{ name }}.</b>
{% if name in results.private_reasons %}
  The reason can quote a cell, so this page leaves it out. It is in results.json.
{% else %}
  <span class="lines">{{ skip_reason(name, why) }}</span>
{% endif %}
</p>
{% endfor %}
"""
