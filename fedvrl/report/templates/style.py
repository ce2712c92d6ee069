"""The style sheet. Every rule lies within ``.fedvrl``, so that it can sit in a notebook.

The methods' colours are Okabe and Ito's, which colour-blind readers can tell apart.
"""

STYLE = """\
.fedvrl {
  --ink: #1c2430; --quiet: #586271; --rule: #dde0e5; --wash: #f6f7f9; --m: #586271;
  --serif: Charter, "Bitstream Charter", "Sitka Text", Cambria, Georgia, serif;
  font: 1rem/1.5 system-ui, -apple-system, "Segoe UI", Roboto, "Liberation Sans", sans-serif;
  color: var(--ink); background: #fff; overflow-wrap: anywhere; print-color-adjust: exact;
}
.fedvrl :is(h1, h2) { font-family: var(--serif); font-weight: 700; line-height: 1.15; }
.fedvrl h1 { font-size: clamp(1.6rem, 5vw, 2.4rem); margin: .6rem 0; }
.fedvrl h2 { font-size: 1.55rem; margin: 0 0 .7rem; }
.fedvrl h3 { font-size: 1.1rem; margin: 2.2rem 0 .6rem; }
.fedvrl h4 { display: flex; flex-wrap: wrap; gap: .3rem .7rem; align-items: center; margin: 0; }
.fedvrl p { margin: .6rem 0; }
.fedvrl section { margin-top: 3.2rem; }
.fedvrl b { font-weight: 600; }
.fedvrl code { font: .75rem ui-monospace, Menlo, Consolas, monospace; color: var(--quiet);
  background: none; padding: 0; display: inline-block; }
.fedvrl :is(.quiet, .small, small, figcaption) { color: var(--quiet); }
.fedvrl :is(.small, figcaption) { font-size: .85rem; font-weight: 400; }
.fedvrl .eyebrow { font-size: .8rem; font-weight: 600; letter-spacing: .04em; color: var(--quiet); }
.fedvrl :is(.badge, .tag) { display: inline-block; padding: .1rem .55rem; border-radius: 1rem;
  font-size: .75rem; font-weight: 600; letter-spacing: 0; white-space: nowrap;
  background: #e9ebef; color: #414a57; }
.fedvrl .eyebrow .badge { margin-left: .5rem; }
.fedvrl nav { display: flex; flex-wrap: wrap; gap: .3rem 1.4rem; margin-top: 1.2rem;
  font-size: .9rem; }
.fedvrl a { color: #0a5a94; text-underline-offset: .2em; }

.fedvrl .verdict { margin: 1.4rem 0 1rem; padding: 1.5rem 1.7rem 1rem; border-radius: .6rem;
  border-left: .4rem solid var(--tone); background: var(--tint); }
.fedvrl .worth-it { --tone: #14704a; --tint: #edf7f1; }
.fedvrl .not-worth-it { --tone: #a82c22; --tint: #fbf0ee; }
.fedvrl .cannot-tell { --tone: #8a5a00; --tint: #fcf6e7; }
.fedvrl .verdict h2 { font-size: 2.5rem; color: var(--tone); margin: 0; }
.fedvrl .lede { font-size: 1.12rem; }
.fedvrl .tiles { display: grid; grid-template-columns: repeat(auto-fit, minmax(8rem, 1fr));
  gap: .6rem; margin: 1.1rem 0; }
.fedvrl .tiles > div { padding: .7rem .9rem; border-radius: .4rem; background: var(--wash); }
.fedvrl .verdict .tiles > div { background: #fff; }
.fedvrl .tiles :is(dt, dd) { float: none; width: auto; margin: 0; padding: 0; font-size: .78rem;
  font-weight: 400; color: var(--quiet); }
.fedvrl .tiles b { display: block; font-size: 1.3rem; line-height: 1.25; margin: .15rem 0;
  color: var(--ink); }
.fedvrl :is(.caution, .aside) { padding: .7rem 1rem; border-radius: .4rem; font-size: .93rem; }
.fedvrl .caution { background: #fcf6e7; border: 1px solid #ecd9a6; }
.fedvrl .danger { background: #fbf0ee; border-color: #e9b8b1; }
.fedvrl .lines { white-space: pre-line; }
.fedvrl .aside { background: var(--wash); font-size: .85rem; padding-block: .5rem; }

.fedvrl table { width: 100%; margin: 1rem 0; border-collapse: collapse; table-layout: auto;
  font-size: .93rem; font-variant-numeric: tabular-nums; color: inherit; }
.fedvrl table tbody tr { background: none; }
.fedvrl table :is(th, td) { padding: .45rem .6rem; text-align: left; font-weight: 400;
  vertical-align: middle; border-bottom: 1px solid var(--rule); }
.fedvrl thead :is(th, td) { font-size: .78rem; color: var(--quiet); border-color: var(--ink); }
.fedvrl table .number { text-align: right; white-space: nowrap; }
.fedvrl td small { display: block; font-size: .72rem; line-height: 1.2; }
.fedvrl table tr.chosen { background: #f1f6fb; }
.fedvrl tr.chosen th { font-weight: 600; }
.fedvrl .gains :is(tbody th, td) { padding-block: 0; }
.fedvrl table .plot { width: 32%; padding: 0; }
.fedvrl .plot svg { display: block; width: 100%; }
.fedvrl td.plot svg { height: 3.3rem; }
.fedvrl svg text { fill: var(--quiet); font-size: 11px; }
.fedvrl .grid { stroke: #e6e8ec; fill: none; }
.fedvrl .zero { stroke: #8b93a0; }
.fedvrl :is(.measured, .deployed) { stroke: var(--m); stroke-width: 2; fill: var(--m); }
.fedvrl .deployed { stroke-width: 1.3; fill: #fff; }
.fedvrl .dot { display: inline-block; width: .5em; height: .5em; border-radius: 50%;
  border: 1.5px solid; background: currentColor; }
.fedvrl .dot.open { background: none; }

.fedvrl .m-local { --m: #8b93a0; }
.fedvrl .m-local-trees { --m: #8c6d46; --dash: 2 3; }
.fedvrl .m-ideal { --m: #1c2430; --dash: 6 4; }
.fedvrl .m-linked { --m: #0072b2; }
.fedvrl .m-linked-labels { --m: #56b4e9; }
.fedvrl .m-rados { --m: #009e73; }
.fedvrl .m-dp-rados { --m: #e69f00; }
.fedvrl .m-drl { --m: #cc79a7; }
.fedvrl .m-radoboost { --m: #d55e00; }
.fedvrl .method { display: inline-flex; gap: .5rem; align-items: baseline; line-height: 1.25; }
.fedvrl .method i { flex: none; width: .65rem; height: .65rem; border-radius: .15rem;
  background: var(--m); }
.fedvrl .method code { font-weight: 400; }
.fedvrl th .method code { display: block; }
.fedvrl .legend { display: flex; flex-wrap: wrap; gap: .3rem 1.2rem; font-size: .85rem; }
.fedvrl .legend code { display: none; }
.fedvrl .pair { display: grid; grid-template-columns: 1fr 1fr; gap: 1rem 2rem; }
.fedvrl figure { margin: .5rem 0 0; }
.fedvrl .curve { display: block; width: 100%; max-width: 30rem; margin-bottom: .4rem; }
.fedvrl .diagonal { stroke: #b6bcc6; }
.fedvrl polyline { fill: none; stroke: var(--m); stroke-width: 1.3; stroke-linejoin: round;
  stroke-dasharray: var(--dash, none); }
.fedvrl polyline.chosen { stroke-width: 2.4; }
.fedvrl .whisker polyline { stroke-width: 1.2; stroke-dasharray: none; opacity: .6; }
.fedvrl .curve circle { fill: var(--m); }
.fedvrl .bar, .fedvrl .bar i { display: block; height: .65rem; border-radius: .15rem; }
.fedvrl .bar i { background: var(--m); min-width: 1px; }
.fedvrl .fill { width: 65%; }
.fedvrl .gauge { width: 13%; }
.fedvrl .bars :is(th, td) { border: 0; padding-block: .2rem; }
.fedvrl .cards { display: grid; grid-template-columns: repeat(auto-fit, minmax(15rem, 1fr));
  gap: .8rem; margin-top: 1rem; }
.fedvrl :is(.cards > div, .run) { padding: .9rem 1.1rem; border: 1px solid var(--rule);
  border-radius: .5rem; }
.fedvrl .cards h3 { margin: 0; }
.fedvrl :is(.cards, .run) p { margin: .2rem 0 .5rem; }
.fedvrl .chips { display: flex; flex-wrap: wrap; gap: .3rem; font-size: .8rem; }
.fedvrl .chips span { padding: 0 .45rem; border-radius: .25rem; background: #eef0f3; }

.fedvrl .officer { border-top: 3px solid var(--ink); padding-top: .8rem; }
.fedvrl .officer h2 { font-size: 2rem; }
.fedvrl .run { margin: .8rem 0; }
.fedvrl :is(.terms, .knows) { display: grid; grid-template-columns: 12rem 1fr; margin: .8rem 0 0; }
.fedvrl .terms { font-size: .85rem; gap: .35rem 1rem; margin-block: 1.2rem; color: var(--quiet); }
.fedvrl :is(.terms, .knows) dt { font-weight: 600; color: var(--ink); }
.fedvrl dd { margin: 0; }
.fedvrl .knows { grid-template-columns: 10rem 1fr; font-size: .93rem; }
.fedvrl .knows > * { padding: .5rem .6rem .5rem 0; border-top: 1px solid var(--rule); }
.fedvrl ul { margin: 0; padding-left: 1.1rem; }
.fedvrl .limits li { margin: .5rem 0; font-size: .93rem; }
.fedvrl details { border-top: 1px solid var(--rule); }
.fedvrl summary { padding: .7rem 0; font-weight: 600; cursor: pointer; }
.fedvrl summary .small { margin-left: .5rem; white-space: nowrap; }
.fedvrl .messages { margin-top: 0; font-size: .87rem; }
.fedvrl .messages th { background: var(--wash); font-weight: 600; }
.fedvrl .messages code { font-size: .7rem; margin-right: .3rem; }
.fedvrl :is(.p-none, .p-unknown) { background: #f9dcd8; color: #8c1f16; }
.fedvrl :is(.p-pseudonyms, .p-for_the_lead) { background: #fbeac0; color: #6b4500; }
.fedvrl .p-totals { background: #dcebf8; color: #0a4a7a; }
.fedvrl :is(.p-noise, .p-masked, .p-encrypted, .p-sealed) { background: #d9f0e3; color: #0e5738; }
.fedvrl #notes ul { font-size: .9rem; }
.fedvrl .settings { display: grid; grid-template-columns: repeat(auto-fill, minmax(10rem, 1fr));
  gap: .6rem 1rem; font-size: .85rem; margin-top: 1.2rem; }
.fedvrl .settings dt { color: var(--quiet); font-size: .75rem; }

@media screen and (max-width: 44rem) {
  .fedvrl .verdict { padding: 1.1rem 1rem .6rem; }
  .fedvrl .verdict h2 { font-size: 2rem; }
  .fedvrl .lede { font-size: 1rem; }
  .fedvrl :is(.pair, .terms, .knows) { grid-template-columns: 1fr; }
  .fedvrl .terms { gap: 0; }
  .fedvrl .terms dd { margin-bottom: .6rem; }
  .fedvrl .knows dd { border: 0; padding-top: 0; }
  .fedvrl .knows dt { padding-bottom: .1rem; }
  .fedvrl .wide { display: none; }
  .fedvrl .fill { width: 45%; }
  .fedvrl table.files :is(th, td) { padding-inline: .25rem; }
  .fedvrl :is(.gains, .messages) tr { display: grid; align-items: center;
    border-bottom: 1px solid var(--rule); }
  .fedvrl table:is(.gains, .messages) :is(th, td) { border: 0; }
  .fedvrl .gains tr { grid-template-columns: 1fr 3.6rem 7.6rem 7.6rem; }
  .fedvrl .gains thead th:first-child { visibility: hidden; overflow: hidden; white-space: nowrap;
    padding: 0; }
  .fedvrl table.gains thead .plot { border-top: 1px solid var(--rule); padding-top: .3rem; }
  .fedvrl table.gains :is(th, .number) { padding-inline: .2rem; }
  .fedvrl .gains tbody th { grid-column: 1 / -1; padding-block: .6rem .2rem; }
  .fedvrl .gains tbody th code { display: inline; }
  .fedvrl .gains td:first-of-type { grid-column: 2; }
  .fedvrl .gains .plot { grid-column: 1 / -1; width: auto; padding: 0; }
  .fedvrl td.plot svg { height: 2.2rem; }
  .fedvrl .messages tr { grid-template-columns: 1fr auto; }
  .fedvrl .messages tr > :first-child { grid-column: 1 / -1; }
  .fedvrl .messages td + td { padding-top: 0; }
}
@media print {
  .fedvrl nav { display: none; }
  .fedvrl section { margin-top: 2rem; }
  .fedvrl .officer { break-before: page; }
  .fedvrl :is(.together, .verdict, .terms, .caution, tr, li, #notes) { break-inside: avoid; }
  .fedvrl :is(h2, h3, summary), .fedvrl .messages tr:first-child { break-after: avoid; }
  .fedvrl summary { list-style: none; }
  .fedvrl details::details-content { content-visibility: visible; }
}
"""
