package policy

import (
	"go/build"
	"os"
	"regexp"
	"slices"
	"testing"
)

func TestPolicyCannotReachAProbeALockOrAClock(t *testing.T) {
	allowed := []string{"cmp", "errors", "fmt", "maps", "math", "slices", "strings", "time", "github.com/diskwarden/diskwarden/health/internal/fact"}
	clock := regexp.MustCompile(`\btime\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTicker|NewTimer)\(`)
	for _, dir := range []string{".", "../fact"} {
		pkg, err := build.ImportDir(dir, 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, path := range pkg.Imports {
			if !slices.Contains(allowed, path) {
				t.Errorf("%s imports %s", pkg.Name, path)
			}
		}
		for _, name := range pkg.GoFiles {
			if text, err := os.ReadFile(dir + "/" + name); err != nil || clock.Match(text) {
				t.Errorf("%s uses the clock with %q (%v)", name, clock.Find(text), err)
			}
		}
	}
}
