"""The samples in the Markdown pages work, and their links lead somewhere. Run it with `make test-docs`."""

import os
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pages import Sample, anchors, relative_links, samples
from runner import ROOT, Runner, project_files

PAGES = [file for file in project_files() if file.suffix == ".md"]


def broken_links(page):
    # A file that git ignores is there on this machine only.
    targets = {path for file in project_files() for path in (file, *file.parents) if path.is_relative_to(ROOT)}
    return [
        f"{file}#{anchor}".rstrip("#")
        for file, anchor in relative_links(page)
        if file not in targets or (anchor and file.suffix == ".md" and anchor not in anchors(file))
    ]


class Docs(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        scratch = tempfile.TemporaryDirectory(prefix="kilncache-docs-")
        cls.addClassCleanup(scratch.cleanup)
        cls.scratch = Path(scratch.name)
        cls.runner = Runner(Path(os.environ["KILN_BUILD_DIR"]), Path(os.environ["KILN_CARGO_TARGET_DIR"]), cls.scratch)

    def test_every_sample_works(self):
        found = [sample for page in PAGES for sample in samples(page)]
        self.assertLessEqual({"c", "cpp", "cmake", "python"}, {sample.language for sample in found})
        with ThreadPoolExecutor(int(os.environ["KILN_JOBS"])) as pool:
            for sample, outcome in [(sample, pool.submit(self.runner.check, sample)) for sample in found]:
                with self.subTest(sample.place):
                    outcome.result()

    def test_the_way_from_a_first_run_to_an_image_works(self):
        self.assertGreater(self.runner.follow(samples(ROOT / "docs/deploying.md")), 5)

    def test_every_relative_link_leads_somewhere(self):
        for page in PAGES:
            with self.subTest(str(page)):
                self.assertEqual(broken_links(page), [])

    def test_the_readme_lists_every_page_of_the_manual(self):
        listed = {file for file, _ in relative_links(ROOT / "README.md")}
        self.assertEqual({page for page in PAGES if page.parent == ROOT / "docs"} - listed, set())

    def test_a_sample_that_does_not_work_is_caught(self):
        for language, code in [
            ("c", "int main(void) { return 1; }"),
            ("c", "int main(void) { int unused; }"),
            ("cpp", "cache.get_or_create("),  # Part of a line of a source file, which is no excerpt.
            ("cmake", "no_such_command()"),
            ("python", "raise SystemExit(1)"),
            ("rust", "fn not_an_excerpt() {}"),
            ("sh", "if"),
            ("c++", "int main() {}"),
            ("", "unmarked"),
        ]:
            with self.subTest(code), self.assertRaises(AssertionError):
                self.runner.check(Sample("", language, (), code))

    def test_a_broken_link_is_caught(self):
        page = self.scratch / "page.md"
        targets = "docs", "README.md#limits", "README.md#nowhere", "nothing.md", ".git"
        page.write_text(" ".join(f"[`link`]({ROOT}/{target})" for target in targets))
        self.assertEqual(broken_links(page), [f"{ROOT}/{target}" for target in targets[2:]])
