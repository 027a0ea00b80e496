//go:build linux

package discovery

import (
	"regexp"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/discovery/kernel"
)

var (
	// These find the objects that a SCSI transport class puts between a host and its targets.
	iscsiSession     = regexp.MustCompile(`/host\d+/session\d+/`)
	fibreChannelPort = regexp.MustCompile(`/host\d+/rport-\d+:`)
	scsiHost         = regexp.MustCompile(`^.*/(host\d+)/`)
	// localSoftware matches the drivers that have no hardware, and keep their data on the node.
	localSoftware = regexp.MustCompile(`^(zd|zram|ram|nullb)\d+$`)
)

// cloudDiskModels are those of Amazon EBS, of Google's persistent disks and of Azure's managed disks.
var cloudDiskModels = []string{"Amazon Elastic Block Store", "nvme_card-pd", "PersistentDisk", "MSFT NVMe Accelerator v1.0"}

// networkOf gives the network over which a disk is reached, or "" for a local disk.
func networkOf(name, dir, model string) Transport {
	path := controllerPath(dir)
	noHardware := strings.Contains(path, "/devices/virtual/") || strings.Contains(path, "/devices/rbd/")
	switch {
	case slices.Contains(cloudDiskModels, model):
		return TransportCloud
	case iscsiSession.MatchString(path):
		return TransportISCSI
	case fibreChannelPort.MatchString(path):
		return TransportFibreChannel
	case scsiDriver(path) == "ib_srp":
		return TransportSRP
	case noHardware && strings.HasPrefix(name, "nvme"):
		return TransportNVMeOF
	case noHardware && !localSoftware.MatchString(name), strings.Contains(path, "/devices/tcm_loop"):
		return TransportNetwork
	default:
		return ""
	}
}

func scsiDriver(path string) string {
	host := scsiHost.FindStringSubmatch(path)
	if host == nil {
		return ""
	}
	return kernel.Attribute(host[0], "scsi_host/"+host[1]+"/proc_name")
}
