package lab

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/diskwarden/diskwarden/e2e/internal/proc"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/e2e/internal/tools"
)

// firstRelease is the commit of version 0.1.0.
const firstRelease = "8b6dee2fdd442fc0c80369b8c8de3b225d785f33"

// ReleasedAgent returns the path of the first release's agent.
func ReleasedAgent(t scope.T) string {
	t.Helper()
	return filepath.Join(ReleasedCheckout(t), "bin", "diskwarden")
}

// ReleasedCheckout returns a folder with the first release's source and agent,
// which it makes once from git's history. It skips where that history is missing,
// under CI too, since a shallow clone or an unpacked archive is no fault of the machine's.
func ReleasedCheckout(t scope.T) string {
	t.Helper()
	checkout, dir := tools.Checkout(t), filepath.Join(tools.Dir(t), "checkouts", firstRelease)
	if _, err := proc.Output(t.Context(), exec.Command("git", "-C", checkout, "cat-file", "-e", firstRelease+"^{commit}")); err != nil {
		t.Skipf("the released commit %.7s is not in this checkout's history; git fetch --unshallow gets it: %v", firstRelease, err)
	}
	scope.Must(t, tools.Cache(t.Context(), dir, func() error {
		t.Logf("building the agent of %.7s in %s", firstRelease, dir)
		const script = `mkdir -p "$0" && git -C "$1" archive "$2" | tar -x -C "$0" &&
			go build -C "$0" -buildvcs=false -o bin/ ./cmd/diskwarden`
		cmd := exec.Command("sh", "-c", script, dir, checkout, firstRelease)
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
		_, err := proc.Output(t.Context(), cmd)
		return err
	}))
	return dir
}
