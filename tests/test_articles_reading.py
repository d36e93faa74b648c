"""One small corpus, written in every format that is read, and the ways in which files go wrong."""

import csv
import gzip
import io
import json

import pandas as pd
import pytest

import uom_lib as ul
from uom_lib.articles.formats import MAX_RECORD

PLAIN = [
    {
        "id": "1",
        "title": 'Öl, "water"; and ice',
        "authors": ["Ann Ash", "Bo Bø"],
        "venue": "Mixing",
        "year": 2001,
        "keywords": ["oil", "cold water"],
        "references": ["2", "3", "2", "1", "99"],
    },
    {
        "id": "2",
        "title": "NA",
        "authors": ["Cy"],
        "venue": "Ice",
        "year": 1999,
        "references": ["3"],
    },
    {"id": "3", "title": "Steam"},
]
URL = "https://openalex.org/W"


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def aminer(tags, separator=",", gap="\n", order=(0, 1, 2, 3, 4, 5)):
    def record(r):
        values = [r["title"], separator.join(r.get("authors", [])), r.get("year", "")]
        values += [r.get("venue", ""), r["id"], "17"]
        body = [f"{tags[i]}{values[i]}" for i in order]
        body += [f"#% {ref}" for ref in r.get("references", [""])]
        return "\n".join([*body, "#!An abstract\nthat runs on", ""])

    return gap.join(map(record, PLAIN))


def nested(r, key=str):
    out = {"id": key(r["id"]), "title": r["title"], "year": r.get("year")}
    out["authors"] = [{"name": name, "org": "X", "id": 5} for name in r.get("authors", [])]
    out["fos"] = [{"name": name, "w": 0.5} for name in r.get("keywords", [])]
    if "venue" in r:
        out |= {"venue": {"raw": r["venue"], "id": 7}, "references": [*map(key, r["references"])]}
    return out


def openalex(r, old=False):
    source = {"id": "S1", "display_name": r["venue"]} if "venue" in r else None
    authors = [{"author": {"id": "A", "display_name": name}} for name in r.get("authors", [])]
    return {
        "id": URL + r["id"],
        "title": r["title"],
        "publication_year": r.get("year"),
        "authorships": [*authors, {"author": None}],
        "keywords": [{"display_name": name} for name in r.get("keywords", [])] or None,
        "referenced_works": [URL + ref for ref in r.get("references", [])] or None,
    } | ({"host_venue": source} if old else {"primary_location": {"source": source}})


def table(glue):
    frame = pd.DataFrame(PLAIN).astype({"year": "Int64"})
    return frame.map(lambda cell: glue.join(cell) if isinstance(cell, list) else cell)


CLASSIC = ["#*", "#@", "#t", "#c", "#index", "#o"]
DOTTED = {
    "authors": "authorships.author.display_name",
    "venue": "primary_location.source.display_name",
    "year": "publication_year",
    "keywords": "keywords.display_name",
    "references": "referenced_works",
}
PAGE = {"meta": {"count": 3}, "results": [openalex(r) for r in PLAIN]}
FILES = {
    "json lines": lines(PLAIN),
    "json lines, mark and gaps": "\ufeff\n" + lines(PLAIN).replace("\n", "\r\n\r\n"),
    "json lines, carriage returns": lines(PLAIN).replace("\n", "\r"),
    "indented objects": "\n".join(json.dumps(r, indent=2) for r in PLAIN),
    "csv": table(";").to_csv(index=False),
    "csv from pandas": pd.DataFrame(PLAIN).to_csv(),
    "tsv": table(" | ").to_csv(index=False, sep="\t"),
    "spreadsheet": "\ufeffMy papers\r\n\r\n"
    + table(";").rename(columns=str.title).to_csv(index=False, sep=";", lineterminator="\r\n"),
    "aminer": "3\n" + aminer(CLASSIC),
    "aminer, crlf and spaces": aminer(CLASSIC, ", ", "  \n").replace("\n", "\r\n"),
    "aminer, no gaps": aminer(CLASSIC, gap=""),
    "aminer, long tags": aminer(["#*", "#@", "#year", "#conf", "#index", "#arnetid"]).replace(
        "#index", "#citation5\n#index"
    ),
    "aminer, index first": aminer([t + " " for t in CLASSIC], ";", order=(4, 0, 1, 5, 2, 3)),
    "v11": lines(map(nested, PLAIN)),
    "v12": "[\n" + "\n,".join(json.dumps(nested(r, int)) for r in PLAIN) + "\n]",
    "v14": json.dumps([nested(r) for r in PLAIN], indent=1),
    "openalex lines": lines(map(openalex, PLAIN)),
    "openalex old array": json.dumps([openalex(r, old=True) for r in PLAIN]),
    "openalex page": json.dumps(PAGE),
    "openalex pages": "".join(
        json.dumps(PAGE | {"results": [r]}, indent=1) for r in PAGE["results"]
    ),
    "worded headers": table("|")
    .set_axis(
        ["Work ID", "Title", "Author", "Source", "Year", "Keyword", "Referenced works"], axis=1
    )
    .to_csv(index=False),
    "near-miss names": table(";")
    .set_axis(
        ["paper_id", "Paper Title", "Author(s)", "journal", "pub_year", "keywrods", "refs"], axis=1
    )
    .assign(n_authors=9, cited_by_count=4, author_ids="A1", reference_count=2)
    .to_csv(index=False),
    "keys in capitals": lines({key.upper(): value for key, value in r.items()} for r in PLAIN),
    "commas": table(", ").to_csv(index=False),
    "line breaks": table("\n").to_csv(index=False),
    "references as objects": lines(
        r | {"references": [{"paperId": key, "title": "T"} for key in r.get("references", [])]}
        for r in PLAIN
    ),
    "openalex csv": table("|").rename(columns=DOTTED).to_csv(index=False),
}


def check(corpus, keywords=True):
    articles = corpus.articles
    assert [key.removeprefix(URL) for key in articles.id] == ["1", "2", "3"]
    assert articles.title.tolist() == [r["title"] for r in PLAIN]
    assert articles.authors.tolist() == [["Ann Ash", "Bo Bø"], ["Cy"], []]
    assert articles.venue.tolist() == ["Mixing", "Ice", ""]
    assert articles.year.fillna(0).tolist() == [2001, 1999, 0]
    assert articles.keywords.tolist() == [["oil", "cold water"] if keywords else [], [], []]
    assert corpus.citations.toarray().tolist() == [[0, 1, 1], [0, 0, 1], [0, 0, 0]]
    assert "3 of 6 references resolved; dropped: 1 outside, 1 self citations, 1 repeated" in repr(
        corpus
    )


@pytest.fixture
def write(tmp_path):
    def write(content, name="données.dat"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_corpus(write, name, pack):
    check(ul.read_corpus(write(pack(FILES[name].encode()))), keywords="aminer" not in name)


def test_data_frames_and_parquet(write):
    check(ul.read_corpus(pd.DataFrame(PLAIN)))
    check(ul.read_corpus(table(";").astype({"id": int})))
    check(ul.read_corpus(write(pd.DataFrame(PLAIN).to_parquet())))


def test_several_files_of_different_formats(write, tmp_path):
    parts = [write(lines(PLAIN[:2]), "part[0]"), write(json.dumps(PLAIN[2:]), "part[1]")]
    for source in parts, tmp_path, str(tmp_path / "part*"):
        check(ul.read_corpus(source))


def test_notes_and_hidden_files_in_a_folder_are_passed_over(write, tmp_path):
    write(lines(PLAIN))
    for name in "README", "readme.txt", "notes.md", "LICENSE.txt", "manifest", ".DS_Store":
        write('{"entries": []}\nAbout id, title and references.', name)
    check(ul.read_corpus(tmp_path))
    check(ul.read_corpus(write(lines(PLAIN), "manifest")))  # a file that is named is always read
    write("Shopping\nmilk\n", "other.txt")
    with pytest.raises(ValueError, match=r"other\.txt"):
        ul.read_corpus(tmp_path)


def test_overlapping_files_count_each_article_once(write):
    corpus = ul.read_corpus([write(lines(PLAIN[:2]), "a"), write(FILES["csv"], "b")])
    check(corpus)
    assert corpus.dropped["repeated_ids"] == 2


def test_old_and_new_openalex_records_mix(write):
    check(ul.read_corpus(write(lines(openalex(r, old=r["id"] == "1") for r in PLAIN))))


def test_batches_join_up(write, monkeypatch):
    monkeypatch.setattr("uom_lib.articles.formats.BATCH", 2)
    check(ul.read_corpus(write(lines(PLAIN))))
    with pytest.raises(ValueError, match="record 4 has the list"):
        ul.read_corpus(write(lines([*PLAIN, {"id": "4", "venue": ["A"]}])))


def test_of_two_articles_with_one_id_the_first_wins(write):
    again = {"id": "2", "title": "Again", "references": ["1"]}
    with pytest.warns(UserWarning, match="id 2, repeat an id under another title"):
        corpus = ul.read_corpus(write(lines([*PLAIN[:2], again, PLAIN[2]])))
    check(corpus)
    assert corpus.dropped["repeated_ids"] == 1


def test_identifiers_are_strings(write):
    corpus = ul.read_corpus(write("id,title,references\n007,A,7\n7,B,1e5\n1e5,C,\n"))
    assert corpus.articles.id.tolist() == ["007", "7", "1e5"]
    assert corpus.citations.nnz == 2


def test_ids_that_were_saved_as_decimals_resolve(write):
    frame = pd.DataFrame({"id": [1, 2], "title": ["A", "B"], "references": [None, 1]})
    for source in frame, write(frame.to_csv() + ",,,\n"):
        assert ul.read_corpus(source).citations.toarray().tolist() == [[0, 0], [1, 0]]


def test_long_integer_ids_keep_every_digit_beside_a_null(write):
    ids = [2**60, 2**60 + 1, 2**60 + 2]
    references = pd.Series([[ids[1], None], None, [ids[1]]], dtype=object)
    corpus = ul.read_corpus(write(PAPERS.assign(id=ids, references=references).to_parquet()))
    assert corpus.citations.toarray().tolist() == [[0, 1, 0], [0, 0, 0], [0, 1, 0]]


def test_a_reference_of_quotation_marks_is_no_article_without_a_doi():
    corpus = ul.read_corpus(PAPERS.assign(references=[[], ["''", "z"], ["b"]]))
    assert links(corpus) == [("c", "b")]


def test_a_column_may_mix_lists_and_text():
    frame = pd.DataFrame(PLAIN)
    frame.loc[1, "authors"] = "Cy"
    check(ul.read_corpus(frame))


def test_broken_characters_cost_only_themselves(write):
    text = write(b"#*Caf\xe9 life\n#index1\n\n#*B\n#index2\n#%1\n")
    assert ul.read_corpus(text).articles.title[0] == "Caf\ufffd life"
    half = write(lines([PLAIN[1] | {"title": "Half \ud83d"}, PLAIN[2]]))
    assert ul.read_corpus(half).articles.title[0] == "Half ?"


def test_warnings(write):
    with pytest.warns(UserWarning, match="5 records, but 3"):
        ul.read_corpus(write("5\n" + aminer(CLASSIC)))
    with pytest.warns(UserWarning, match="No reference"):
        corpus = ul.read_corpus(write(lines(PLAIN[1:2])))
    assert ul.Recommender(corpus, "keyword").search("na").score.tolist() == [1]


FORMATS = "AMiner text.*OpenAlex"
BROKEN = {
    "no references": (lines(PLAIN[2:]), "no references field.*referenced_works"),
    "no references column": ("id,title\n1,A\n", "no references field.*referenced_works"),
    "a web export's counts": ("Work ID,Title,Cites\nW1,A,12\n", "no references field.*only counts"),
    "an edge list alone": ("citing,cited\na,b\n", "no articles"),
    "cut in a quoted cell": ('id,title,references\na,T,\nc,V,"a;', "cut off"),
    "scopus with dois": ('Title,DOI,References,EID\nT,10.1/a,"B, 1999",2-s2.0-1\n', FORMATS),
    "scopus": ('Authors,Title,Year,References,EID\n"Ash A.",T,2020,"B, 1999",2-s2.0-1\n', FORMATS),
    "web of science": (
        "FN Clarivate Analytics Web of Science\nVR 1.0\nPT J\nAU Ash, A\nER\n",
        FORMATS,
    ),
    "web of science, tabs": (
        "PT\tAU\tTI\tID\tCR\tUT\nJ\tAsh, A\tT\tOIL\tB, 1999\tWOS:1\n",
        FORMATS,
    ),
    "v13": ('[\n{\n"_id" : "a",\n"year" : NumberInt(2011)\n}\n]', f"record 1 .*{FORMATS}"),
    "cut line": (lines(PLAIN)[:-9], "line 3 is cut off"),
    "cut array": (json.dumps(PLAIN)[:-9], "record 3 is cut off"),
    "cut gzip": (gzip.compress(lines(PLAIN).encode())[:-20], "cut off"),
    "cut record": ("#*A\n#index1\n\n#*B\n#@Bo", "line 4 has no #index"),
    "cut short of its count": ("9\n#*A\n#index1\n#%12", "cut off at line 4"),
    "stray line": ("#*A\nstray\n#index1\n", "line 2 belongs to no record"),
    "two ids": ("#*A\n#index1\n#index2\n", "line 3 gives a second id"),
    "no id": (lines([PLAIN[0], {"title": "B"}]), "record 2 has no id"),
    "null id": (lines([PLAIN[0], {"id": None, "title": "B"}]), "record 2 has no id"),
    "no id in a table": ("id,title,references\n1,A,\n,B,1\n", "record 2 has no id"),
    "ragged table": ('id,title,references\n1,A,\n2,"B', "cut off.*(?i:row|line)"),
    "header alone": ("id,title,references\n", "no articles"),
    "not objects": ("[1, 2]", "record 1 is 1"),
    "list for a title": (lines([{"id": 1, "title": ["A"]}]), "record 1 has the list"),
    "deep nesting": ('{"id": ' + "[" * 100_000, "line 1"),
    "not utf-8": (b'{"id": "caf\xe9"}', "UTF-8"),
    "empty": ("", "no articles"),
    "empty array": ("[]", "no articles"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_bad_file_is_named_with_its_fault(write, name):
    content, message = BROKEN[name]
    with pytest.raises(ValueError, match=message) as error:
        ul.read_corpus(write(content))
    assert "données.dat" in str(error.value)


@pytest.mark.parametrize("start", ['{"id": "', '[{"id": "', "#*", "id,title,references\n1,"])
def test_an_oversized_record_is_refused(write, start):
    with pytest.raises(ValueError, match="longer than the limit"):
        ul.read_corpus(write(start + "x" * (MAX_RECORD + 2**20)))


@pytest.mark.parametrize("source", ["absent.txt", "absent-*.txt", "", [], 7, None])
def test_a_source_that_is_not_there(source):
    with pytest.raises(ValueError, match="source"):
        ul.read_corpus(source)


def links(corpus):
    ids = corpus.articles.id.tolist()
    return sorted((ids[i], ids[j]) for i, j in zip(*corpus.citations.nonzero(), strict=True))


PAPERS = pd.DataFrame({"id": [*"abc"], "title": [*"ABC"]})
EDGES = [("b", "a"), ("c", "a"), ("c", "b"), ("c", "z"), ("y", "a")]


@pytest.mark.parametrize("name", ["csv", "json lines", "v12", "aminer"])
def test_utf16(write, name):
    check(ul.read_corpus(write(FILES[name].encode("utf-16"))), keywords=name != "aminer")


@pytest.mark.parametrize(
    "names", ["citing cited", "Source Target", "paper_id reference_id", "#FromNodeId ToNodeId"]
)
def test_an_edge_list_apart_or_merged(write, tmp_path, names):
    edges = pd.DataFrame(EDGES, columns=names.split())
    write(edges.to_csv(index=False), "edges.csv"), write(PAPERS.to_csv(index=False), "papers.csv")
    for source in [PAPERS, edges], tmp_path:
        corpus = ul.read_corpus(source)
        assert links(corpus) == EDGES[:3] and corpus.articles.title.tolist() == [*"ABC"]
        assert "3 of 5 references resolved; dropped: 2 outside)" in repr(corpus)
    merged = PAPERS.merge(edges, "left", left_on="id", right_on=edges.columns[0])
    assert links(ul.read_corpus(merged)) == EDGES[:3]


def test_one_row_per_reference_and_author():
    corpus = ul.read_corpus(pd.DataFrame(PLAIN).explode("references").explode("authors"))
    assert links(corpus) == [("1", "2"), ("1", "3"), ("2", "3")]
    assert corpus.articles.authors.tolist() == [["Ann Ash", "Bo Bø"], ["Cy"], []]


@pytest.mark.parametrize(
    "cell",
    [
        "a,b,z",
        "a b  z",
        "a; b, z",
        "a；b；z",
        "[a, b, z]",
        "['a' 'b'\n 'z']",
        "{a,b,z}",
        'c("a", "b", "z")',
    ],
)
def test_ways_to_join_references(cell):
    corpus = ul.read_corpus(PAPERS.assign(references=["", "a", cell]))
    assert links(corpus) == EDGES[:3] and corpus.dropped["outside"] == 1


@pytest.mark.parametrize("glue", [";", " | ", ", ", " "])
@pytest.mark.parametrize("key", ["10.1002/(SICI)1097<3::AID>3.0.CO;2-X", "x|y", "Ash, 2001", "a b"])
def test_ids_may_hold_separators(glue, key):
    references = ["", key, glue.join([key, "b"])]
    corpus = ul.read_corpus(PAPERS.assign(id=[key, "b", "c"], references=references))
    assert links(corpus) == sorted([("b", key), ("c", key), ("c", "b")])
    assert not any(corpus.dropped.values())


def test_ids_within_prose_are_not_cited():
    papers = PAPERS.assign(
        id=["Deep nets", "Nets", "c"], references=["", "Deep nets at work", "Nets"]
    )
    assert links(ul.read_corpus(papers)) == [("c", "Nets")]
    corpus = ul.read_corpus(PAPERS.assign(id=[1, 2, 3], references=["", "1", "Ash, vol 2, 1"]))
    assert links(corpus) == [("2", "1")] and corpus.dropped["outside"] == 1


def test_dois_match_however_they_are_written_but_other_ids_keep_their_case():
    dois = ["10.9/ab", "https://doi.org/10.9/Cd", "10.9/ef"]
    papers = PAPERS.assign(references=["", "doi:10.9/AB", "http://dx.doi.org/10.9/aB;10.9/CD"])
    for table in (
        papers.assign(id=dois),
        papers.assign(doi=dois),
        papers.assign(doi=dois).drop(columns="id"),
    ):
        assert ul.read_corpus(table).citations.toarray().tolist() == [
            [0, 0, 0],
            [1, 0, 0],
            [1, 1, 0],
        ]
    papers = PAPERS.assign(id=["a", "A", "W1"], references=["https://openalex.org/W1", "a", ""])
    assert links(ul.read_corpus(papers)) == [("A", "a"), ("a", "W1")]


@pytest.mark.parametrize(
    ("cell", "authors"),
    [
        ("Ann Ash, Bo Birch, and Cy Cedar", ["Ann Ash", "Bo Birch", "Cy Cedar"]),
        ("Ash, Ann and Birch, Bo", ["Ash, Ann", "Birch, Bo"]),
        ("Ash, A., Birch, B. C.", ["Ash, A.", "Birch, B. C."]),
        ("van Ash, Ann Eve; Birch, Bo", ["van Ash, Ann Eve", "Birch, Bo"]),
        ("Ann Ash, Jr.", ["Ann Ash, Jr."]),
    ],
)
def test_ways_to_join_authors(cell, authors):
    corpus = ul.read_corpus(PAPERS.assign(authors=cell, references="a"))
    assert corpus.articles.authors[0] == authors


def test_numbered_columns_are_put_together():
    corpus = ul.read_corpus(PAPERS.assign(ref1=["", "a", "a"], ref2=["", "", "b"]))
    assert links(corpus) == EDGES[:3]
    with pytest.warns(UserWarning, match="No article has any author"):
        ul.Recommender(corpus, "author")


def test_a_stray_quote_is_text(write):
    titles = ['"Smart homes: a survey', '"Smart" homes', 'The 5" disk']
    rows = "".join(f"p{i}\t{title}\tp0\n" for i, title in enumerate(titles))
    assert ul.read_corpus(write("id\ttitle\treferences\n" + rows)).articles.title.tolist() == titles


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_an_openalex_snapshot(write, tmp_path, form):
    works = [*map(openalex, PLAIN), openalex({"id": "4", "title": "Withdrawn"})]
    files = {
        "works/updated_date=2026-01-02/part_0000": (
            gzip.compress(lines(works).encode())
            if form == "jsonl"
            else pd.DataFrame(works).to_parquet()
        ),
        "works/deleted_ids.csv": f"work_id,deleted_date\n{URL}4,2026-08-14\n",
        "works/deleted_ids.csv.gz": gzip.compress(b"work_id,deleted_date\n"),
        "works/manifest.json": '{"files": []}',
        "authors/updated_date=2026-01-02/part_0000": lines([{"id": "A1", "display_name": "Cy"}]),
        "RELEASE_NOTES.txt": "News",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        write(content, name)
    for folder in tmp_path, tmp_path / "works":
        check(corpus := ul.read_corpus(folder))
        assert corpus.dropped["deleted_ids"] == 1


@pytest.mark.parametrize(
    ("titles", "query"),
    [
        (["किताब", "बात की", "कुतुब"], "किताब"),
        (["கல்வி", "கல் வா", "வி கல்"], "கல்வி"),
        (["كِتَاب", "ك ت اب", "x"], "كتاب"),
        (["ガス", "カス", "カ ス"], "ガス"),
        (["tree\xadmap", "tree map", "x"], "treemap"),
    ],
)
def test_marks_do_not_split_words(titles, query):
    corpus = ul.read_corpus(PAPERS.assign(title=titles, references="a"))
    assert corpus.features(query).toarray().ravel().tolist() == [1, 0, 0]


def test_no_part_of_a_result_is_saved_as_a_formula():
    titles = ["hit\r=1+1", "=2+2 hit", "@hit"]
    found = ul.Recommender(ul.read_corpus(PAPERS.assign(title=titles, references="a"))).search(
        "hit"
    )
    for part in (
        found,
        found.title,
        found["title"].head().to_frame(),
        found.set_index("title").score,
    ):
        rows = list(csv.reader(io.StringIO(part.to_csv(), newline="")))
        assert len(rows) == 4
        assert {titles[0], "'" + titles[1], "'" + titles[2]} <= {
            cell for row in rows for cell in row
        }


def test_columns_that_only_look_like_fields(write):
    papers = PAPERS.assign(id=[1, 2, 3], references=["", "1", "1;2"], cites=[2, 1, 0], cited=3)
    corpus = ul.read_corpus(papers.assign(source=[["web"]] * 3, keywords="(R)-oil; ice (wet)"))
    assert links(corpus) == [("2", "1"), ("3", "1"), ("3", "2")]
    assert corpus.articles.keywords[0] == ["(R)-oil", "ice (wet)"]
    edges = write(lines({"citing": a, "cited": b} for a, b in EDGES))
    corpus = ul.read_corpus([edges, PAPERS])
    assert len(corpus) == 3 and links(corpus) == EDGES[:3]
