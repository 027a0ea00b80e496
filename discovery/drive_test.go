//go:build linux

package discovery

import (
	"strings"
	"testing"
)

func TestADriveLeavesWithAllOfItsNamespaces(t *testing.T) {
	n := newTree(t)
	for model, names := range map[string][2]string{"Example": {"nvme0n1", "nvme0n2"}, instanceStoreModels[0]: {"nvme1n1", "nvme1n2"}, "nvme_card-pd": {"nvme3n1", "nvme3n2"}} {
		for i, name := range names {
			n.nvme(name, "S-"+names[0], "device/model", model, "nsid", string(rune('1'+i)), "wwid", "eui."+name)
		}
	}
	n.nvme("nvme2n1", "OTHER", "device/model", "Example")
	n.disk("sda")
	inv, err := n.Inventory()
	must(t, err)
	for name, want := range map[string]string{"nvme0n1": "nvme0n1 nvme0n2", "nvme1n1": "nvme1n1", "nvme2n1": "nvme2n1", "nvme3n1": "nvme3n1", "sda": "sda"} {
		var got []string
		for _, drive := range inv.Drives(inv.byName[name].Identity()) {
			got = append(got, drive.Device.Name)
		}
		wantText(t, "what leaves with "+name, strings.Join(got, " "), want)
		if others := inv.OtherNamespaces(inv.byName[name].Disk); others != len(got)-1 {
			t.Errorf("%s has %d other namespaces", name, others)
		}
	}
}
