package main

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// It stands in for cross-compiling, which takes minutes.
func TestNeedsNoPackageThatOnlyLinuxHas(t *testing.T) {
	for _, system := range []string{"darwin", "windows"} {
		cmd := exec.Command("go", "list", "-deps", ".")
		cmd.Env = append(os.Environ(), "GOOS="+system)
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", system, err, out)
		}
		for _, found := range regexp.MustCompile(`diskwarden/(health|cleaner)\b.*`).FindAllString(string(out), -1) {
			if found != "diskwarden/cleaner/methodlist" { // it only joins and cuts strings
				t.Errorf("on %s it imports %s", system, found)
			}
		}
	}
}

func TestCommandsInTheDocsAndAlertsParse(t *testing.T) {
	command := regexp.MustCompile(`(?m)(?:^|Run: )kubectl diskwarden ([^>'\n]+)`)
	value := regexp.MustCompile(`"[^"]*"|\{\{.*?\}\}`)
	for _, file := range []string{"docs/getting-started.md", "docs/runbook.md", "docs/plugin.md", "docs/migrating.md", "docs/records.md", "deploy/chart/files/alerts.yaml"} {
		text, err := os.ReadFile("../../" + file)
		if err != nil {
			t.Fatal(err)
		}
		lines := command.FindAllStringSubmatch(string(text), -1)
		if len(lines) == 0 {
			t.Errorf("%s has no commands", file)
		}
		for _, line := range lines {
			cmd, args, err := newRoot().Find(strings.Fields(value.ReplaceAllString(line[1], "value")))
			if err == nil {
				err = cmd.ParseFlags(args)
			}
			if err == nil {
				err = cmd.ValidateArgs(cmd.Flags().Args())
			}
			if err != nil || cmd.HasSubCommands() {
				t.Errorf("%s: %q reaches %q: %v", file, line[0], cmd.CommandPath(), err)
			}
		}
	}
}
