"""The sheet for the privacy officer. It starts a page of its own, and reads without the rest."""

OFFICER = """\
{% import "marks" as marks %}
{% macro role(name) %}{{ "The coordinator" if name == COORDINATOR else name }}{% endmacro %}
<section id="privacy" class="officer">
<p class="eyebrow">For the privacy officer</p>
<h2>Who received what?</h2>
{% if not sheets %}
<p>No federated method ran to its end, so there is no record of messages to show.</p>
{% else %}
<p>{{ results.parties | list | listed }} each keep their own table. They send messages only to a
<b>coordinator</b>, a separate organisation that passes some on and computes the model.
{{ lead }} is the <b>lead</b>: it knows the outcome to be predicted. This sheet is made from the
record of every message in these runs.</p>
{% if results.runtime != "nodes" %}
<p class="caution"><b>This was a simulation.</b> One machine held every table, and its secrets
follow from a known seed. The messages below are those that separate organisations would send in
training. The models were then measured in the clear; real parties would use scoring for that.</p>
{% endif %}
{% if results.engine == "clear" and found.joint.keys() | reject("eq", "dp-rados") | first %}
<p class="caution danger"><b>The clear engine encrypts nothing.</b> No real party accepts it. For a
sheet that describes a real run, compare again with the paillier or the shares engine.</p>
{% endif %}

<h3>What each role knows afterwards</h3>
{% for sheet in sheets %}
<div class="run together">
<h4>{{ marks.method(sheet.method, lead) }}
  {% if sheet.method == results.verdict.method %}<span class="badge">Best result</span>{% endif %}
</h4>
<p class="small">{{ sheet.method | meaning(lead) }}</p>
<dl class="knows">
{% for roles, sentences in sheet.knowledge %}
  <dt>{% for name in roles %}<div>{{ role(name) }}</div>{% endfor %}</dt>
  <dd>{% if sentences %}<ul>{% for sentence in sentences %}<li>{{ sentence }}</li>{% endfor %}</ul>
  {% else %}Nothing about the others' rows.{% endif %}</dd>
{% endfor %}
</dl>
</div>
{% endfor %}

{% if promises %}
<div id="guarantee" class="together">
<h3>Differential privacy</h3>
<p>A differentially private release looks nearly the same whether or not any one row is in the
table. Epsilon and delta bound the difference: the smaller, the safer.</p>
<dl class="knows">
{% for promise in promises %}
  <dt>{{ promise.party }}</dt>
  <dd><span class="tag {{ 'p-encrypted' if promise.holds else 'p-pseudonyms' }}">
    {{- "Guarantee holds" if promise.holds else "No guarantee" }}</span> {{ promise.text }}</dd>
{% endfor %}
</dl>
</div>
{% endif %}

<h3>What is not protected</h3>
<ul id="limits" class="limits">
{% for limit in limits %}<li><b>{{ limit.heading }}</b> {{ limit.text }}</li>{% endfor %}
</ul>

<h3>Every message, by receiver</h3>
<dl class="terms">
{% for kind in protections %}
  <dt>{{ marks.protection(kind) }}</dt><dd>{{ kind.meaning }}</dd>
{% endfor %}
</dl>
{% for sheet in sheets %}
<details id="messages-{{ sheet.method }}"{{ " open" if loop.first }}>
<summary>{{ marks.method(sheet.method, lead) }}
  <span class="small">{{ sheet.transcript | length }} messages, {{ sheet.bytes | size }}</span>
</summary>
<table class="messages">
{% for inbox in sheet.inboxes %}
<tbody>
<tr><th scope="rowgroup" colspan="3">{{ role(inbox.role) }} received</th></tr>
{% for receipt in inbox.receipts %}
<tr>
  <td>{% if inbox.role == COORDINATOR %}<b>From {{ receipt.senders | listed }}:</b>{% endif %}
    {{ receipt.exposure.content }}. <code>{{ receipt.kind }}</code></td>
  <td>{{ marks.protection(receipt.exposure.protection) }}</td>
  <td class="number">{{ receipt.bytes | size }}</td>
</tr>
{% endfor %}
{% if inbox.routine %}
<tr class="quiet">
  <td>Instructions, public keys and acknowledgements.
    {% for receipt in inbox.routine %}
    <code title="{{ receipt.exposure.content }}">{{ receipt.kind }}</code>
    {% endfor %}</td>
  <td>{{ marks.protection(inbox.routine[0].exposure.protection) }}</td>
  <td class="number">{{ inbox.routine | sum(attribute="bytes") | size }}</td>
</tr>
{% endif %}
</tbody>
{% endfor %}
</table>
</details>
{% endfor %}
{% endif %}
{% if found.unfinished %}
<p class="small">Skipped: {{ found.unfinished | listed }}. A skipped method may have exchanged its
first messages before it stopped, and those are not shown here.
{% if results.runtime == "nodes" %}Each party's own log lists all that it sent.{% endif %}</p>
{% endif %}
</section>
"""
