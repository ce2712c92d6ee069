"""What a user should know about a linkage before relying on it."""

from fedvrl.linkage.linker import COSINE
from fedvrl.linkage.links import Links

_HARDLY_ANY = 0.01
_MANY_IDENTICAL = 0.2
_LOW_PRECISION = 0.8


def cautions(links: Links, is_training: bool) -> list[str]:
    said = []
    by_identifiers = links.settings.method != COSINE
    for name, counts in links.counts.items():
        if counts.blank:
            said.append(
                f"{counts.blank:,} of {name}'s {counts.rows:,} rows cannot be linked, because "
                "their identifiers are blank."
            )
        of_its_rows = f"of {name}'s {counts.rows:,} rows"
        if links.settings.format == 1 and (counts.thin or counts.placeholders):
            said.append(
                f"At least {max(counts.thin, counts.placeholders):,} {of_its_rows} have a "
                "placeholder or too little in their identifiers. A model from an earlier fedvrl "
                "links them as it always did, perhaps to strangers. Train again to mend that."
            )
            continue
        if counts.placeholders:
            said.append(
                f"{counts.placeholders:,} {of_its_rows} have a placeholder among their "
                "identifiers, such as one value on many people. It was taken for a blank, and "
                '"fedvrl check" names it.'
            )
        if counts.thin:
            said.append(
                f"{counts.thin:,} {of_its_rows} cannot be linked, because their identifiers have "
                "too little to tell them from strangers."
            )
        # Rows of one person are no cause for doubt, unless names alone made them one.
        merged = counts.rows - counts.blank - counts.thin - counts.people
        by_name = all(found.kind in ("name", "text") for found in links.settings.identifiers)
        guesses = counts.identical - (0 if by_name else merged)
        if is_training and by_identifiers and guesses > _MANY_IDENTICAL * counts.rows:
            said.append(
                f"{guesses:,} {of_its_rows} have the same identifiers as another. Unless they are "
                "the same people, links among them are guesses: add an identifier under [linkage]."
            )
    if not by_identifiers:
        said.append("cosine pairs rows that look alike in the shared columns, not the same people.")
    doubtful = [name for name, pair in links.pairs.items() if pair.doubtful]
    if doubtful:
        said.append(
            f"The linkage with {' and '.join(doubtful)} is doubtful: rows within a file are more "
            "alike than rows across the files, so the automatic threshold may have missed many "
            "true links, and the estimate of precision may be too low. The usual causes are "
            "households, and text that the parties write differently. Have both spell it the "
            "same way, add an identifier, or set a threshold under [linkage]."
        )
    smallest = min(counts.rows for counts in links.counts.values())
    if not len(links) or (is_training and len(links) < _HARDLY_ANY * smallest):
        how_many = f"Only {len(links):,} of {smallest:,} rows" if len(links) else "No rows"
        said.append(
            f"{how_many} could be linked. The parties seem to have almost nobody in common; "
            "otherwise check that the columns linked on mean the same at every party, or set "
            "a threshold under [linkage]."
        )
    if (precision := links.estimated_precision) is not None:
        if links.rough:
            said.append("The estimate of precision is rough: it rests on too few links.")
        elif precision < _LOW_PRECISION:
            said.append(
                f"About {1 - precision:.0%} of the links may be wrong. Add an identifier under "
                "[linkage], or raise its threshold."
            )
    return said
