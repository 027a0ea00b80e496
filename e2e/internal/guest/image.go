package guest

import (
	"cmp"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proc"
	"github.com/diskwarden/diskwarden/e2e/internal/sandbox"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/e2e/internal/tools"
)

var (
	//go:embed image.sh
	imageScript string
	//go:embed init.sh
	initScript string
)

// defaultKernel is the Debian package of the guest's kernel, unless GUEST_KERNEL names another.
const defaultKernel = "linux-image-amd64"

// image returns the folder that image.sh has filled. It is built once for each
// version of that script and each kernel.
func image(t scope.T) string {
	t.Helper()
	kernel := cmp.Or(os.Getenv("GUEST_KERNEL"), defaultKernel)
	recipe := sha256.Sum256([]byte(imageScript + kernel))
	dir := filepath.Join(tools.Dir(t), "guest", fmt.Sprintf("%x", recipe[:6]))
	scope.Must(t, tools.Cache(t.Context(), dir, func() error {
		proc.Need(t, "apt", "apt-get", "apt-cache", "dpkg-deb")
		proc.Need(t, "kmod", "depmod", "modprobe")
		proc.Need(t, "e2fsprogs", "mke2fs")
		proc.Need(t, "xz-utils", "xz")
		if _, err := proc.Output(t.Context(), exec.Command("apt-cache", "show", defaultKernel)); err != nil || runtime.GOARCH != "amd64" {
			scope.Skip(t, "the guest is built from Debian's packages: that takes Debian on amd64, after apt-get update")
		}
		if _, err := proc.Output(t.Context(), exec.Command("apt-cache", "show", kernel)); err != nil {
			t.Fatalf("GUEST_KERNEL must name a kernel's package that apt knows, such as %s: %v", defaultKernel, err)
		}
		t.Logf("building the guest image with %s in %s", kernel, dir)
		return scope.Run(t.Context(), func(t scope.T) {
			work := sandbox.Dir(t, "image")
			script := filepath.Join(work, "image.sh")
			scope.Must(t, os.WriteFile(script, []byte(imageScript), 0o644))
			proc.Run(t, "bash", script, dir, work, kernel)
		})
	}))
	return dir
}

var guestd = lab.Shared(func(t scope.T) string {
	return tools.Build(t, "./e2e/cmd/guestd", filepath.Join(sandbox.Dir(t, "guestd"), "guestd"), "-ldflags=-s -w")
})
