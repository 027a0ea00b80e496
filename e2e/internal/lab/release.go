package lab

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/diskwarden/diskwarden/e2e/internal/proc"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/e2e/internal/tools"
)

// Release is the commit that released a storage format.
type Release string

// The releases.
const (
	Format1 Release = "8b6dee2fdd442fc0c80369b8c8de3b225d785f33"
	Format2 Release = "9acc6057d7ffaffaeae69fe28c8e1f6bb52736ca"
)

// Agent returns the path of the release's agent.
func (r Release) Agent(t scope.T) string {
	t.Helper()
	return filepath.Join(r.Checkout(t), "bin", "diskwarden")
}

// Checkout returns a folder with the release's source and agent,
// which it makes once from git's history. It skips where that history is missing,
// under CI too, since a shallow clone or an unpacked archive is no fault of the machine's.
func (r Release) Checkout(t scope.T) string {
	t.Helper()
	commit := string(r)
	checkout, dir := tools.Checkout(t), filepath.Join(tools.Dir(t), "checkouts", commit)
	if _, err := proc.Output(t.Context(), exec.Command("git", "-C", checkout, "cat-file", "-e", commit+"^{commit}")); err != nil {
		t.Skipf("the released commit %.7s is not in this checkout's history; git fetch --unshallow gets it: %v", commit, err)
	}
	scope.Must(t, tools.Cache(t.Context(), dir, func() error {
		t.Logf("building the agent of %.7s in %s", commit, dir)
		const script = `mkdir -p "$0" && git -C "$1" archive "$2" | tar -x -C "$0" &&
			go build -C "$0" -buildvcs=false -o bin/ ./cmd/diskwarden`
		cmd := exec.Command("sh", "-c", script, dir, checkout, commit)
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
		_, err := proc.Output(t.Context(), cmd)
		return err
	}))
	return dir
}
