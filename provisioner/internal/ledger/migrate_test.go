package ledger

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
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
		if got := retired.migrated(c.wipes, false); got.Sanitized != c.want || !got.Erased {
			t.Errorf("%s: it is sanitized: %t, and erased: %t", name, got.Sanitized, got.Erased)
		}
	}
}

func TestAWipeOfFormat1IsRememberedUntilTheNext(t *testing.T) {
	const oldestKept = 1000
	other := discovery.Identity{Region: discovery.Region{Disk: discovery.DiskID{WWID: "naa.other"}}}
	full := slices.Repeat([]WipeRecord{{Identity: other, Finished: time.Unix(oldestKept, 0)}}, KeptWipes)
	own := func(checked bool) []WipeRecord {
		return []WipeRecord{{Identity: partition, Report: cleaner.Report{Method: "Unmap"}, StackChecked: checked}}
	}
	for name, c := range map[string]struct {
		published int64
		wipes     []WipeRecord
		want      string
	}{
		"it ignored the stack":              {oldestKept, own(false), "Unmap"},
		"a later one did not":               {oldestKept, append(own(true), own(false)...), ""},
		"it was never wiped":                {oldestKept, full[:1], ""},
		"its record may have been dropped":  {oldestKept, full, "Discard"},
		"its PV is newer than what is kept": {oldestKept + 1, full, ""},
	} {
		r := Record{Identity: partition, Usage: known(t, usage.Clean), NewestPV: c.published}.migrated(c.wipes, false)
		if r.UncheckedWipe.Method != c.want {
			t.Errorf("%s: the unchecked wipe is %+v", name, r.UncheckedWipe)
		}
		must(t, json.Unmarshal([]byte(`{"finished": "2030-01-01T00:00:00Z"}`), &r.Wipe.Proof))
		if r = r.Wiped(); r.UncheckedWipe != (cleaner.Report{}) {
			t.Errorf("%s: a wipe has left %+v", name, r.UncheckedWipe)
		}
	}
}

func TestATenantOfFormat2OwnsItsDataUnlessThatWasContested(t *testing.T) {
	for contested, want := range map[bool]string{false: "ns/a", true: ""} {
		l := open(t, t.TempDir(), WriteDurably)
		identity, err := json.Marshal(partition)
		must(t, err)
		text := fmt.Sprintf(`{"format": 2, "data": {"id": "a", "identity": %s, "usage": "Used", "generation": 7, "tenant": {"name": "ns/a", "contested": %t}}}`, identity, contested)
		must(t, os.WriteFile(filepath.Join(l.dir, volumesDir, "a.json"), []byte(text), 0o600))
		if r := reopen(t, l).Lookup(partition); r.Owner != want || r.Tenant.Name != "ns/a" || r.Stamp != 7 {
			t.Errorf("contested %t: the record is %+v", contested, r)
		}
	}
}

func TestADisputeOfFormat2BecomesADoubt(t *testing.T) {
	for stored, shutsOut := range map[marks.Doubt]bool{
		{Why: "Copied"}: false, {Why: "ClaimedWhileTainted"}: true, {Why: "Rewound", Claim: "c"}: true, {Why: "Rewound", Claim: "c", Entitled: true}: false,
	} {
		r := Record{Identity: partition, Usage: known(t, usage.Used), Stamp: 7, PV: Link{Claim: "c", Doubt: stored}}.migrated(nil, false)
		if doubt := r.PV.Doubt; !doubt.Set() || doubt.ShutsOut("c") != shutsOut {
			t.Errorf("%+v became %+v", stored, doubt)
		}
	}
}
