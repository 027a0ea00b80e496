package deploy_test

import (
	"debug/buildinfo"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proc"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/e2e/internal/tools"
)

// notices runs the script in a module's folder, with no network.
func notices(t *testing.T, module, command string) (string, error) {
	cmd := exec.Command(filepath.Join(tools.Checkout(t), "deploy/notices.sh"), command)
	cmd.Dir, cmd.Env = module, append(os.Environ(), "GOPROXY=off")
	return proc.Output(t.Context(), cmd)
}

func TestNoticesCoverExactlyWhatIsLinked(t *testing.T) {
	t.Parallel()
	for command, binary := range map[string]string{"diskwarden": lab.AgentBinary(t), "kubectl-diskwarden": lab.PluginBinary(t)} {
		text, err := notices(t, tools.Checkout(t), "./cmd/"+command)
		scope.Must(t, err)
		info, err := buildinfo.ReadFile(binary)
		scope.Must(t, err)
		var linked, listed []string
		for _, module := range info.Deps {
			linked = append(linked, module.Path+" "+module.Version)
		}
		for _, match := range regexp.MustCompile(`(?m)^======== (\S+ v\S+)\n\n-------- `).FindAllStringSubmatch(text, -1) {
			listed = append(listed, match[1])
		}
		if slices.Sort(linked); len(linked) == 0 || !slices.Equal(listed, linked) {
			t.Errorf("%s links %q, but its notices have %q", command, linked, listed)
		}
		program, err := os.ReadFile(binary)
		scope.Must(t, err)
		hasTable, saysSo := strings.Contains(string(program), "Seagate Barracuda"), strings.Contains(text, "GPL-2.0-or-later")
		if want := command == "diskwarden"; hasTable != want || saysSo != want {
			t.Errorf("%s has the drive database: %t; its notices say so: %t", command, hasTable, saysSo)
		}
	}
}

func TestNoticesTakeANestedLicenceAndRefuseAModuleWithNone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	write := func(name, text string) {
		scope.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		scope.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	write("go.mod", "module app\ngo 1.26\nrequire example.com/lib v1.0.0\nreplace example.com/lib => ./lib\n")
	write("main.go", "package main\nimport _ \"example.com/lib/fork\"\nfunc main() {}\n")
	write("lib/go.mod", "module example.com/lib\n")
	write("lib/fork/fork.go", "package fork\n")
	write("lib/fork/LICENSE", "the fork's terms\n")
	if _, err := notices(t, dir, "."); err == nil || !strings.Contains(err.Error(), "example.com/lib v1.0.0 has no licence file") {
		t.Errorf("a module with no licence gave %v", err)
	}
	write("lib/License.md", "the module's terms\n")
	if text, err := notices(t, dir, "."); err != nil || !strings.Contains(text, "the fork's terms") || !strings.Contains(text, "the module's terms") {
		t.Errorf("got %v:\n%s", err, text)
	}
}
