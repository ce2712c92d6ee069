"""The report's Jinja templates. They are modules, because Flower's app bundle drops HTML files."""

from fedvrl.report.templates import evidence, frame, officer, style, verdict

TEMPLATES = {
    "page": frame.PAGE,
    "summary": frame.SUMMARY,
    "style": style.STYLE,
    "marks": verdict.MARKS,
    "verdict": verdict.VERDICT,
    "gains": verdict.GAINS,
    "curves": evidence.CURVES,
    "linkage": evidence.LINKAGE,
    "parties": evidence.PARTIES,
    "cost": evidence.COST,
    "officer": officer.OFFICER,
}
