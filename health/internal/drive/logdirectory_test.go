package drive

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

var freezes = map[string]bool{
	"INTEL SSDSA2CW120G3":  true,
	"INTEL SSDSA1NW080G3":  true,
	"INTEL SSDSA2BT040G3":  true,
	"INTEL SSDSA2BW160G3H": true,
	"INTEL SSDSA2BZ200G3":  true,
	"SATADOM-ML 3ME":       true,
	"INTEL SSDSC2BA200G3":  false,
	"INTEL SSDSA2M080G2GC": false,
	"SATADOM-ML 3ME4":      false,
}

// watched is a drive that notes whether its log directory was read, by either command.
type watched struct {
	recording
	directoryRead bool
}

func (w *watched) scsi(cdb []byte, size int) (reply, error) {
	if readsLog := cdb[14] == ataReadLogExt || cdb[4] == smartReadLog; readsLog && cdb[8] == logDirectory {
		w.directoryRead = true
	}
	return w.recording.scsi(cdb, size)
}

func TestLogDirectoryIsNotReadWhereThatMayFreezeTheDrive(t *testing.T) {
	for model, mayFreeze := range freezes {
		disk := &watched{recording: sataSSD()}
		identity := disk.recording["ata ec 00"].data
		identity[168] |= 2 // it has a self-test log
		for i, character := range []byte(fmt.Sprintf("%-40s", model)) {
			identity[54+(i^1)] = character
		}
		got, err := readATA(disk, false, noNames)
		if err != nil || got.Verdict != fact.Passed || got.SelfTest == "" {
			t.Errorf("%s: %+v, %v", model, got, err)
		}
		if disk.directoryRead == mayFreeze {
			t.Errorf("%s: the directory was read: %t", model, disk.directoryRead)
		}
	}
}

func TestSmartctlIsKeptFromTheLogDirectoryToo(t *testing.T) {
	models := maps.Clone(freezes)
	models[""] = true // a drive that did not tell may be one of them
	for model, mayFreeze := range models {
		path := t.TempDir() + "/smartctl"
		script := fmt.Sprintf(`#!/bin/sh
echo "$*" >>"$0.calls"
case "$*" in *--health*) status=',"smart_status":{"passed":true}'; esac
echo '{"model_name":"%s"'"$status}"`, model)
		if err := os.WriteFile(path, []byte(script), 0o700); err != nil {
			t.Fatal(err)
		}
		got, err := Smartctl{Path: path, Type: "sat", Device: "/dev/fixture"}.Run(t.Context(), time.Minute)
		wantReport(t, got, err, &fact.Report{Model: model, Verdict: fact.Passed})
		calls, err := os.ReadFile(path + ".calls")
		if err != nil {
			t.Fatal(err)
		}
		first, second, _ := strings.Cut(string(calls), "\n")
		kept := strings.Contains(second, "--firmwarebug=nologdir")
		if strings.Contains(first, "--log") || kept != mayFreeze || strings.Contains(second, "devstat") == mayFreeze {
			t.Errorf("for %q smartctl was run with\n%s", model, calls)
		}
	}
}
