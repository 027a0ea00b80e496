package guest

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/internal/guest/wire"
)

// Only the script's first paragraph is run, with no program on its PATH, so a
// guard that fails does no more than print.
func TestInitRefusesToRunOutsideTheGuest(t *testing.T) {
	guard, _, _ := strings.Cut(initScript, "\n\n")
	if !strings.HasSuffix(guard, "\nfi") || strings.Count(guard, "\n") > 10 {
		t.Fatalf("init.sh must open with its guard and an empty line, not with:\n%s", guard)
	}
	for _, c := range []struct {
		pid, variable string
		starts        bool
	}{{"1", wire.Mark, true}, {"1", "other=guest", false}, {"$$", wire.Mark, false}} {
		cmd := exec.Command("bash", "--norc", "--restricted", "-c", strings.ReplaceAll(strings.ReplaceAll(guard, " >&2", ""), "$$", c.pid)+"\necho started")
		cmd.Env = []string{"PATH=" + t.TempDir(), c.variable}
		said, err := cmd.CombinedOutput()
		refused := err != nil && strings.Contains(string(said), "runs only as process 1")
		if started := strings.Contains(string(said), "started"); started != c.starts || refused == c.starts {
			t.Errorf("process %s with %s gave %v: %s", c.pid, c.variable, err, said)
		}
	}
}
