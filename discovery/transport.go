package discovery

// Transport is how a disk is attached, and so which commands it understands.
type Transport string

// The transports. Stacked devices have none.
const (
	TransportNVMe   Transport = "nvme"
	TransportSATA   Transport = "sata"
	TransportSAS    Transport = "sas"
	TransportSCSI   Transport = "scsi"
	TransportUSB    Transport = "usb"
	TransportVirtio Transport = "virtio"
	TransportLoop   Transport = "loop"
	TransportOther  Transport = "other"
)

// The transports over a network. A disk has one beside the transport above, which
// still says what commands it understands.
const (
	TransportISCSI        Transport = "iscsi"
	TransportFibreChannel Transport = "fc"
	TransportSRP          Transport = "srp"
	TransportNVMeOF       Transport = "nvme-of"
	// TransportCloud is a cloud's network disk that poses as a local one.
	TransportCloud Transport = "cloud"
	// TransportNetwork is any other device that has no hardware on the node, such as rbd or nbd.
	TransportNetwork Transport = "network"
)
