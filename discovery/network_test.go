//go:build linux

package discovery

import (
	"strings"
	"testing"
)

func TestADiskOverANetworkIsPickedOnlyByThatTransport(t *testing.T) {
	n := newTree(t)
	const hba = "pci0000:00/0000:00:06.0/host7"
	n.nvme("nvme0n1", "LOCAL")
	n.disk("sda")
	n.device("zd0", "virtual/block")
	n.nvme("nvme1n1", "vol-1", "device/model", "Amazon Elastic Block Store")
	n.device("nvme2n1", "virtual/nvme-fabrics/ctl/nvme2")
	for name, controller := range map[string]string{"nvme3": "virtual/nvme-fabrics/ctl", "nvme4": nvmeAddress + "/nvme"} {
		subsystem := "virtual/nvme-subsystem/nvme-subsys" + name[4:]
		n.device(name+"n1", subsystem)
		n.symlink(n.Sys+"/devices/"+subsystem+"/"+name, n.Sys+"/devices/"+controller+"/"+name)
	}
	n.device("sdb", "platform/host3/session1/target3:0:0/3:0:0:1/block")
	n.device("sdc", hba+"/rport-7:0-2/target7:0:0/7:0:0:1/block")
	n.device("sdd", "pci0000:00/0000:00:07.0/host8/target8:0:0/8:0:0:1/block")
	n.write(n.Sys, "devices/pci0000:00/0000:00:07.0/host8/scsi_host/host8/proc_name", "ib_srp\n")
	n.device("rbd0", "rbd/0/block")
	n.device("nbd0", "virtual/block")
	n.layer("dm-0", "mpath-lun", "sdc")
	for name, network := range map[string]Transport{
		"nvme0n1": "", "nvme4n1": "", "sda": "", "zd0": "", "nvme1n1": TransportCloud, "nvme2n1": TransportNVMeOF, "nvme3n1": TransportNVMeOF,
		"sdb": TransportISCSI, "sdc": TransportFibreChannel, "dm-0": TransportFibreChannel, "sdd": TransportSRP, "rbd0": TransportNetwork, "nbd0": TransportNetwork,
	} {
		c, refusal := n.candidate(name), ""
		if network != "" {
			refusal = "add " + string(network) + " to the selector's transport"
			wantText(t, name+", by its transport", strings.Join(Selector{Transport: []Transport{network}}.Rejects(c), ""), "")
		}
		for _, broad := range []Selector{{MinSize: 1}, {Transport: []Transport{TransportNVMe, TransportSCSI, TransportOther}}} {
			wantText(t, name, strings.Join(broad.Rejects(c), ""), refusal)
		}
	}
}

func TestOnlyACloudsOwnLocalDisksAreInstanceStores(t *testing.T) {
	for model, is := range map[string]bool{
		"Amazon EC2 NVMe Instance Storage": true, "Microsoft NVMe Direct Disk v2": true, "nvme_card": true,
		"Amazon Elastic Block Store": false, "nvme_card-pd": false, "Samsung SSD 990": false,
	} {
		n := newTree(t)
		n.gce("machine", model)
		want(t, model, n.volume("nvme0n1").OnInstanceStores(), is)
	}
}
