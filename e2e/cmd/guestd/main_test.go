package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/internal/guest/wire"
)

func TestOnlyTheWholeMarkMakesAGuest(t *testing.T) {
	file := filepath.Join(t.TempDir(), "cmdline")
	if requireGuest(file) == nil {
		t.Error("a command line that cannot be read passes for the guest's")
	}
	for cmdline, want := range map[string]bool{
		"quiet " + wire.Mark + "\n": true,
		"console=ttyS0 quiet\n":     false,
		"no_" + wire.Mark + "\n":    false,
		"":                          false,
	} {
		if err := os.WriteFile(file, []byte(cmdline), 0o644); err != nil {
			t.Fatal(err)
		}
		if err := requireGuest(file); (err == nil) != want {
			t.Errorf("%q gave %v", cmdline, err)
		}
	}
}
