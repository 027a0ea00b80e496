package ledger

import (
	"testing"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

func TestADiskThatAnEarlierReleaseRetiredIsSanitizedOnlyIfItWasWritten(t *testing.T) {
	retired := Record{Identity: partition, Usage: known(t, usage.Clean), Retired: &marks.Retired{PVUID: "last"}}
	wipe := func(method string) []WipeRecord {
		return []WipeRecord{{Identity: partition, PVUID: "last", Report: cleaner.Report{Method: method, Level: cleaner.LevelClear, Verify: cleaner.VerifyFull}}}
	}
	for name, c := range map[string]struct {
		wipes []WipeRecord
		want  bool
	}{"written": {wipe("Write"), true}, "unmapped": {wipe("Unmap"), false}, "its wipe record is gone": {nil, false}} {
		if got := retired.migrated(c.wipes); got.Sanitized != c.want || !got.Erased {
			t.Errorf("%s: it is sanitized: %t, and erased: %t", name, got.Sanitized, got.Erased)
		}
	}
}
