// Package manual_test checks that every link into the manual leads somewhere.
package manual_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	checkout = os.DirFS("../..")

	codeBlock    = regexp.MustCompile("(?s)```.*?```")
	heading      = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor  = regexp.MustCompile(`[^\w -]`)
	markdownLink = regexp.MustCompile(`\]\(([^):]+)\)`)
	mention      = regexp.MustCompile(`\bdocs/\w[\w-]*\.md(#[\w-]+)?`)
)

func read(t *testing.T, file string) string {
	t.Helper()
	text, err := fs.ReadFile(checkout, file)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// leadsSomewhere reports whether the file is there, and has any anchor as GitHub spells it.
func leadsSomewhere(t *testing.T, link string) bool {
	t.Helper()
	file, anchor, _ := strings.Cut(link, "#")
	if _, err := fs.Stat(checkout, file); err != nil || anchor == "" {
		return err == nil
	}
	headings := heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(read(t, file), ""), -1)
	return slices.ContainsFunc(headings, func(h []string) bool {
		return strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == anchor
	})
}

// linksIn gives a page's relative links, or the pages that another file names, from the top of the checkout.
func linksIn(file, text string) (links []string) {
	if path.Ext(file) != ".md" {
		return mention.FindAllString(text, -1)
	}
	for _, link := range markdownLink.FindAllStringSubmatch(codeBlock.ReplaceAllString(text, ""), -1) {
		if strings.HasPrefix(link[1], "#") {
			links = append(links, file+link[1])
		} else {
			links = append(links, path.Join(path.Dir(file), link[1]))
		}
	}
	return links
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	var checked int
	err := fs.WalkDir(checkout, ".", func(file string, entry fs.DirEntry, err error) error {
		if slices.Contains([]string{".git", ".tools", "bin", "dist", "vendor"}, file) && entry.IsDir() {
			return fs.SkipDir
		}
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		for _, link := range linksIn(file, read(t, file)) {
			checked++
			if !leadsSomewhere(t, link) {
				t.Errorf("%s links to %s, which is not there", file, link)
			}
		}
		return nil
	})
	if err != nil || checked == 0 {
		t.Fatalf("checked %d links: %v", checked, err)
	}
}
