package render

import (
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

func TestProgress(t *testing.T) {
	for want, wipe := range map[string]volume.Progress{
		"[########............]  42% erasing, 1.5GiB/s, 1h1m1s left": {Step: "erasing", DoneBytes: 42 << 40, TotalBytes: 100 << 40, BytesPerSecond: 3 << 29, SecondsLeft: 3661},
		"removing files, 7 files":                                    {Step: "removing files", Files: 7},
		"[####################] 100% verifying":                      {Step: "verifying", DoneBytes: 9, TotalBytes: 4},
		"[....................]   0% erasing":                        {Step: "erasing", DoneBytes: -1, TotalBytes: 4},
	} {
		if got := Progress(wipe); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestVolumeOnSeveralDisksNamesEachToPull(t *testing.T) {
	v := volume.Volume{Node: "n1", Name: "pv1", CapacityBytes: 3840755982336, Retired: &volume.Retired{SafeToPull: true}, Disks: []volume.Disk{
		{Model: "M", Serial: "S1", SizeBytes: 2 << 40, Slot: "PCI slot 1"}, {Model: "M", Serial: "S2", SizeBytes: 2 << 40, Slot: "PCI slot 2"},
	}}
	const want = "On n1, safe to pull: M 2Ti, serial S1, slot PCI slot 1\nOn n1, safe to pull: M 2Ti, serial S2, slot PCI slot 2"
	if got := Verdict(v, nil); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	var table strings.Builder
	if err := Table(&table, []volume.Volume{v}, false, false); err != nil || !strings.HasPrefix(table.String(), "n1   pv1   M(+1)   S1(+1)   3.5Ti ") {
		t.Errorf("the row is %q (%v)", &table, err)
	}
	v.Disks[1].Faulty = true
	if got := Verdict(v, nil) + Disks(v); strings.Contains(got, "S1") || strings.Count(got, "S2") != 2 || !strings.Contains(got, "may stay") {
		t.Errorf("with the second disk at fault it says %q", got)
	}
}
