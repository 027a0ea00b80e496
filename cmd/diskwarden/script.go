package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/provisioner/agent"
)

const filesystemScript = "/scripts/fsclean.sh"

// The image has upstream's cleaner scripts as links to this program.
func scriptPath(program string) string { return "/scripts/" + filepath.Base(program) }

func isScript(program string) bool {
	_, ok := cleaner.Native([]string{scriptPath(program)})
	return ok || scriptPath(program) == filesystemScript
}

func runScript(ctx context.Context, argv []string) error {
	settings, ok := cleaner.Native(append([]string{scriptPath(argv[0])}, argv[1:]...))
	input, usage := agent.ScriptDevice, "=DEVICE "+argv[0]+" [PASSES]\nErases the device and reads it back."
	if scriptPath(argv[0]) == filesystemScript {
		input, usage, ok = agent.ScriptFilesystem, "=MOUNTPOINT "+argv[0]+"\nEmpties the mounted directory.", len(argv) == 1
	}
	usage = "usage: " + string(input) + usage
	if slices.Contains(argv, "-h") {
		_, err := fmt.Println(usage)
		return err
	}
	if !ok {
		return fmt.Errorf("cannot use the arguments %q\n%s", argv[1:], usage)
	}
	report, err := agent.WipeAsScript(ctx, input, settings)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(report)
}
