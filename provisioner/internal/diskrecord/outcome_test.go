package diskrecord

import (
	"strings"
	"testing"
)

func TestOnlyASanitizedWholeDiskIsWiped(t *testing.T) {
	written := Wipe{Method: "Write", Level: "Clear", Verify: "Full", WholeDisk: true}
	but := func(change func(*Wipe)) Contents {
		c := Contents{Clean: true, HeldData: true, Wipe: written}
		change(&c.Wipe)
		return c
	}
	for name, c := range map[string]struct {
		Contents
		want Outcome
	}{
		"written":                        {but(func(*Wipe) {}), Wiped},
		"written after a custom cleaner": {but(func(w *Wipe) { w.Method = "/bin/clean+Write" }), Wiped},
		"purged, then unmapped":          {but(func(w *Wipe) { w.Method, w.Level = "NVMeSanitize+Unmap", "Purge" }), Wiped},
		"unmapped":                       {but(func(w *Wipe) { w.Method = "Unmap" }), VolumeWiped},
		"zeroed by the drive":            {but(func(w *Wipe) { w.Method = "WriteZeroes" }), VolumeWiped},
		"not read back":                  {but(func(w *Wipe) { w.Verify = "None" }), VolumeWiped},
		"one partition":                  {but(func(w *Wipe) { w.WholeDisk = false }), VolumeWiped},
		"its wipe record is gone":        {Contents{Clean: true, HeldData: true}, VolumeWiped},
		"the same, after Signatures":     {Contents{Clean: true, HeldData: true, Residue: true}, Unwiped},
		"claimed since":                  {Contents{HeldData: true, Wipe: written}, Unwiped},
		"never used":                     {Contents{Clean: true}, Unused},
	} {
		if got := c.Outcome(); got != c.want {
			t.Errorf("%s: the outcome is %s, want %s", name, got, c.want)
		}
	}
}

func TestAnEarlierReleasesRecordIsCertifiedOnlyIfItEarnedThat(t *testing.T) {
	const size = 1 << 30
	for want, wipe := range map[string]Wipe{
		"":                       {Method: "Write", Level: "Clear", Verify: "Full", BytesVerified: size},
		"Unmap, level Clear":     {Method: "Unmap", Level: "Clear", Verify: "Full", BytesVerified: size},
		"level Unlinked":         {Method: "Remove", Level: "Unlinked"},
		"FreeSpaceOverwritten":   {Method: "Remove+FreeSpace", Level: "FreeSpaceOverwritten", BytesVerified: size},
		"its pool keeps":         {Method: "Write", Level: "Zeroed", Verify: "Full", BytesVerified: size, Remains: "its pool keeps blocks"},
		"covered the whole disk": {Method: "Overwrite", Level: "Clear", Verify: "Full", BytesWiped: 2 * size, BytesVerified: size / 2},
	} {
		s := Spec{Outcome: Wiped, Disks: []Disk{{SizeBytes: size}}, Volume: Volume{CapacityBytes: size / 2}, Wipe: wipe}
		if got := s.Uncertified(); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%+v is refused with %q, want %q", wipe, got, want)
		}
	}
}
