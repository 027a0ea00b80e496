package plugin

import (
	"testing"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

func TestADiskIsNotSafeToPullWhileTheAgentNamesAPVOnIt(t *testing.T) {
	disks := []volume.Disk{{ID: "d"}}
	retired := func(sharedWith ...string) Volume {
		return Volume{Name: "a", Disks: disks, Retired: &volume.Retired{SharedWith: sharedWith}}
	}
	for want, volumes := range map[string][]Volume{
		"wiped, and safe to pull":                      {retired()},
		"do not pull it; it holds the PV b (Retained)": {retired("the PV b"), {Name: "b", Disks: disks, State: marks.StateRetained}},
		"do not pull it; it holds the PV removed":      {retired("the PV removed")},
		"do not pull it; it holds the PV unmarked":     {retired("the PV unmarked"), {Name: "unmarked"}},
	} {
		if got := diskVerdict("d", volumes); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
