"""The page around the sections, and the notebook's shorter version."""

PAGE = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="generator" content="fedvrl, results format {{ results.format }}">
<title>{{ found.question }}</title>
<style>
html { color-scheme: light; background: #f3f2ee; -webkit-text-size-adjust: 100%; }
body { margin: 0; }
main.fedvrl { max-width: 62rem; margin: 2rem auto; padding: 3rem 3.5rem; box-sizing: border-box;
  box-shadow: 0 1px 3px #0002; }
@media screen and (max-width: 66rem) { main.fedvrl { margin: 0 auto; padding: 1.5rem 1rem; } }
@page { margin: 16mm 14mm; }
@media print {
  html { background: none; font-size: 12px; }
  main.fedvrl { max-width: none; margin: 0; padding: 0; box-shadow: none; }
}
{% include "style" %}
</style>
</head>
<body>
<main class="fedvrl">
<header>
  <p class="eyebrow">fedvrl report <span class="badge">{{ found.setting }}</span></p>
  <h1>{{ found.question }}</h1>
  <p class="quiet">Predicting <b>{{ results.study["label"] }}</b> for {{ lead }}.
  {% if results.evaluation %}
    Measured on {{ results.evaluation.rows | count }} held-out rows,
    {{ results.evaluation.positives | count }} of them positive.
  {% endif %}
  </p>
</header>
{% include "verdict" %}
<nav aria-label="Sections">
  <a href="#gains">Gains</a>
  {% if found.curves %}<a href="#curves">Curves</a>{% endif %}
  {% if found.linkages %}<a href="#linkage">Linkage</a>{% endif %}
  <a href="#parties">Parties</a>
  {% if sheets %}<a href="#cost">Time and traffic</a>{% endif %}
  <a href="#privacy">For the privacy officer</a>
</nav>
<section id="gains">
  <h2>How much better is it?</h2>
  {% if found.scored %}
  <p>AUC is the chance of putting a positive and a negative case in the right order: 0.5 is a coin
  toss, and 1 is perfect. A gain is measured against {{ lead }} alone, on the same rows.</p>
  {% endif %}
  {% include "gains" %}
  <dl class="terms">
  {% for name in results.methods %}
    <dt>{{ name | named(lead) }}</dt><dd>{{ name | meaning(lead) }}</dd>
  {% endfor %}
  </dl>
</section>
{% if found.curves %}{% include "curves" %}{% endif %}
{% if found.linkages %}{% include "linkage" %}{% endif %}
{% include "parties" %}
{% if sheets %}{% include "cost" %}{% endif %}
<section id="notes">
  <h2>Notes and settings</h2>
  <ul>
  {% for note in results.notes %}<li>{{ note }}</li>{% endfor %}
  {% if results.reading_notes %}
    <li>The notes on how the files were read can quote cells, so this page leaves them out. They
    are in results.json ({{ results.reading_notes | length }} in all).</li>
  {% endif %}
  </ul>
  <dl class="settings">
  {% for key, value in found.settings.items() %}
    <div><dt>{{ key }}</dt><dd>{{ value }}</dd></div>
  {% endfor %}
  </dl>
</section>
{% include "officer" %}
</main>
</body>
</html>
"""

SUMMARY = """\
<div class="fedvrl tex2jax_ignore mathjax_ignore" style="max-width: 58rem; padding: 1rem">
<style>{% include "style" %}</style>
<p class="eyebrow">Predicting {{ results.study["label"] }}
  <span class="badge">{{ found.setting }}</span></p>
{% include "verdict" %}
{% include "gains" %}
{% for note in results.reading_notes + results.notes %}<p class="small">{{ note }}</p>{% endfor %}
</div>
"""
