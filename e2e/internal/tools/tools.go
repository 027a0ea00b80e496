// Package tools finds or installs the pinned programs that the lab runs. It
// writes only below the checkout's .tools folder.
//
// A tool is taken from the first of:
//
//  1. its variable, such as LAB_KUBE_APISERVER, or the folder in K8S_BIN
//  2. conda-forge, where micromamba, mamba or conda exists; for promtool, which
//     conda-forge lacks, Debian's package, unpacked and not installed
//  3. its makers' release, checked against their checksum file
//
// LAB_RELEASES=1 leaves out the second. PATH is not searched, because another
// build may lack what the tests need: Debian's prometheus cannot discover pods.
package tools

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/e2e/internal/proc"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// Path returns the tool's executable, installing it first if need be.
func Path(t scope.T, tool Tool) string {
	t.Helper()
	path, err := store{dir: Dir(t), pins: catalog(), logf: t.Logf}.get(t.Context(), tool)
	scope.Must(t, err)
	return path
}

// Dir is the checkout's ignored folder for tools and caches.
func Dir(t scope.T) string {
	t.Helper()
	return filepath.Join(Checkout(t), ".tools")
}

// Checkout is the root of the repository that holds the working directory.
func Checkout(t scope.T) string {
	t.Helper()
	dir, err := os.Getwd()
	scope.Must(t, err)
	for !exists(filepath.Join(dir, "go.mod")) {
		if dir == filepath.Dir(dir) {
			t.Fatalf("no go.mod at or above the working directory: run this inside the checkout")
		}
		dir = filepath.Dir(dir)
	}
	return dir
}

// Build compiles a main package of the checkout, such as ./cmd/diskwarden, to
// the static executable out.
func Build(t scope.T, pkg, out string, flags ...string) string {
	t.Helper()
	cmd := exec.Command("go", slices.Concat([]string{"build", "-o", out}, flags, []string{pkg})...)
	cmd.Dir = Checkout(t)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	_, err := proc.Output(t.Context(), cmd)
	scope.Must(t, err)
	return out
}

func (tool Tool) variable() string {
	return "LAB_" + strings.ToUpper(strings.ReplaceAll(string(tool), "-", "_"))
}

type store struct {
	dir  string
	pins map[Tool]pin
	logf func(format string, args ...any)
}

func (s store) get(ctx context.Context, tool Tool) (string, error) {
	pin, ok := s.pins[tool]
	if !ok {
		return "", fmt.Errorf("unknown tool %q: choose from %v", tool, slices.Sorted(maps.Keys(s.pins)))
	}
	if named := os.Getenv(tool.variable()); named != "" {
		path, err := exec.LookPath(named)
		if err != nil {
			return "", fmt.Errorf("%s must name an executable: %w", tool.variable(), err)
		}
		return filepath.Abs(path)
	}
	if dir := os.Getenv("K8S_BIN"); dir != "" && exists(filepath.Join(dir, string(tool))) {
		return filepath.Abs(filepath.Join(dir, string(tool)))
	}
	path, err := s.install(ctx, tool, pin)
	if err != nil && pin.goPackage != "" && ctx.Err() == nil {
		var buildErr error
		path, buildErr = s.goInstall(ctx, tool, pin)
		if buildErr == nil {
			err = nil
		} else {
			err = errors.Join(err, buildErr)
		}
	}
	if err != nil {
		return "", fmt.Errorf("cannot get %s %s; name a copy of your own in %s: %w", tool, pin.version, tool.variable(), err)
	}
	return path, s.link(ctx, tool, path)
}

func (s store) install(ctx context.Context, tool Tool, pin pin) (path string, err error) {
	conda := firstOnPath("micromamba", "mamba", "conda")
	switch {
	case os.Getenv("LAB_RELEASES") != "":
		return s.fromRelease(ctx, tool, pin)
	case pin.conda != "" && conda != "":
		path, err = s.fromConda(ctx, conda, tool, pin)
	case len(pin.debian) > 0 && firstOnPath("apt-get") != "":
		path, err = s.fromDebian(ctx, tool, pin)
	default:
		return s.fromRelease(ctx, tool, pin)
	}
	if err != nil {
		return "", fmt.Errorf("LAB_RELEASES=1 would take the makers' release instead: %w", err)
	}
	return exec.LookPath(path)
}

func (s store) fromConda(ctx context.Context, conda string, tool Tool, pin pin) (string, error) {
	prefix := filepath.Join(s.dir, "conda", pin.conda+"-"+pin.version)
	return filepath.Join(prefix, "bin", string(tool)), Cache(ctx, prefix, func() error {
		s.logf("installing %s %s from conda-forge", pin.conda, pin.version)
		_, err := proc.Output(ctx, exec.Command(conda, "create", "--yes", "--quiet", "--prefix", prefix,
			"--override-channels", "-c", "conda-forge", pin.conda+"="+pin.version))
		return err
	})
}

func (s store) fromDebian(ctx context.Context, tool Tool, pin pin) (string, error) {
	dir := filepath.Join(s.dir, "debian", string(tool))
	return filepath.Join(dir, "usr", "bin", string(tool)), Cache(ctx, dir, func() error {
		s.logf("unpacking %s from the distribution's package", tool)
		const script = `mkdir -p "$0" && cd "$0" && apt-get -o APT::Sandbox::User=root download "$1" && dpkg-deb -x ./*.deb . && rm ./*.deb`
		var errs []error
		for _, name := range pin.debian {
			_, err := proc.Output(ctx, exec.Command("sh", "-c", script, dir, name))
			if err == nil {
				return nil
			}
			errs = append(errs, err)
		}
		return errors.Join(errs...)
	})
}

func (s store) fromRelease(ctx context.Context, tool Tool, pin pin) (string, error) {
	dir := filepath.Join(s.dir, "release", string(tool)+"-"+pin.version)
	path := filepath.Join(dir, string(tool))
	return path, Cache(ctx, dir, func() error {
		s.logf("downloading %s", pin.url)
		return download(ctx, pin, path)
	})
}

func (s store) goInstall(ctx context.Context, tool Tool, pin pin) (string, error) {
	dir := filepath.Join(s.dir, "go", filepath.Base(pin.goPackage))
	return filepath.Join(dir, string(tool)), Cache(ctx, dir, func() error {
		s.logf("building %s", pin.goPackage)
		cmd := exec.Command("go", "install", pin.goPackage)
		cmd.Env = append(os.Environ(), "GOBIN="+dir, "CGO_ENABLED=0")
		_, err := proc.Output(ctx, cmd)
		return err
	})
}

// link shows an installed tool in .tools/bin, for people.
func (s store) link(ctx context.Context, tool Tool, path string) error {
	link := filepath.Join(s.dir, "bin", string(tool))
	target, err := filepath.Rel(filepath.Dir(link), path)
	if err != nil {
		return err
	}
	if now, _ := os.Readlink(link); now == target {
		return nil
	}
	unlock, err := lock(ctx, filepath.Dir(link))
	if err != nil {
		return err
	}
	defer unlock()
	return errors.Join(os.MkdirAll(filepath.Dir(link), 0o755), os.RemoveAll(link), os.Symlink(target, link))
}

func firstOnPath(names ...string) string {
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	return ""
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
