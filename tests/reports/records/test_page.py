"""The summary page."""

from bs4 import BeautifulSoup
from label_files import write_table
from record_files import box, entry, make_records


def page(folder, entries, **options):
    make_records(folder, entries, pictures=True, **options)
    return BeautifulSoup((folder / "r.html").read_text(encoding="utf-8"), "lxml")


def shown(soup):
    assert all(image["src"].startswith("data:image/jpeg") for image in soup("img"))
    return sorted(image["alt"] for image in soup("img"))


def test_no_picture_with_a_person_is_embedded(tmp_path):
    entries = [
        entry("A/deer.jpg", 0, box()),
        entry("A/unsure.jpg", 4000, box(score=0.2)),
        entry("A/walker.jpg", 8000, box("person")),
        entry("A/dog.jpg", 8050, box("dog")),
        entry("A/faint.jpg", 12000, box("fox"), box("person", 0.1)),
        entry("A/tagged.jpg", 16000, box("elk")),
        entry("A/hunter.jpg", None, box("hunter", 0.2)),
    ]
    tags = write_table(tmp_path / "t.csv", [("file", "species"), ("tagged.jpg", "elk, Human")])
    assert shown(page(tmp_path, entries, species=tags)) == ["A/deer.jpg", "A/unsure.jpg"]


def test_a_rock_gets_one_crop(tmp_path):
    entries = [entry(f"A/{i}.jpg", 100 * i, box(score=0.2 + i / 100)) for i in range(25)]
    gallery = page(tmp_path, entries).find("h2", string="Likely false alarms").find_next("div")
    assert shown(gallery) == ["A/24.jpg"]


def test_effort_counts_and_activity(tmp_path):
    hours = {"A/1.jpg": 3, "A/2.jpg": 27, "B/3.jpg": 5, "B/4.jpg": 53}
    rows = [("Station", "Start", "End"), ("A", "2024-05-01", "2024-05-10")]
    entries = [entry(name, 3600 * hour, box()) for name, hour in hours.items()]
    soup = page(tmp_path, entries, deployments=write_table(tmp_path / "d.csv", rows))
    assert [[cell.text.strip() for cell in row("td")][:6] for row in soup("tr") if row.td] == [
        ["A", "2024-05-01", "2024-05-10", "10.0", "2", "2"],
        ["B", "2024-05-01", "2024-05-03", "2.0*", "2", "2"],
        ["deer", "4", "0", "0", "2", "1"],
    ]
    assert [bar.text for bar in soup("rect")] == ["3:00, 2 records", "5:00, 2 records"]


def test_hostile_names_stay_text(tmp_path):
    name = '<script>alert(1)<x onerror="y" \'{{7*7}}'
    soup = page(tmp_path, [entry(f"{name}/{name}.jpg", 0, box(name))])
    assert not soup("script") and not soup("x") and soup.find("h3").text == name
    assert shown(soup) == [f"{name}/{name}.jpg"]
