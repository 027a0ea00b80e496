// Package kmsg owns the reading of the kernel's log: which records tell of a
// disk's fault, and which device they name. It does not know whether that name
// still means the same disk.
package kmsg

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

// Kind is what a record tells.
type Kind int

// The kinds of record.
const (
	// Other is any record that says nothing of a disk's health.
	Other Kind = iota
	// IOError is a request that failed without blaming the medium.
	IOError
	// MediumError is a request that the drive failed for its medium.
	MediumError
	// MediumSense is the drive's reason for the error that is logged next.
	// libata reports a bad sector as a plain IO error, after one of these.
	MediumSense
	// HardwareSense is the same for a fault of the drive's hardware.
	HardwareSense
	// TargetError is a refusal of an operation that a kernel before 5.3 does not
	// name. It is most often a discard, so it counts only after a HardwareSense.
	TargetError
	// FaultStatus and DenialStatus are an NVMe drive's reason for the error that is
	// logged next. Linux calls a denial, such as a locked drive's, a medium error.
	FaultStatus
	DenialStatus
	// Denied is a request that failed for such a denial.
	Denied
	// Timeout is a command that an NVMe controller did not answer in time.
	Timeout
	// Attached is a disk taking a name: earlier records are about another.
	Attached
	// FilesystemTrouble is a filesystem that has stopped or met corruption.
	FilesystemTrouble
	// FilesystemMounted is a new mount: earlier troubles are those of another.
	FilesystemMounted
)

// anyNVMe is the device of an Attached record that does not say which
// namespaces it is about.
const anyNVMe = "nvme*"

// Record is one entry of the log.
type Record struct {
	Seq uint64
	// Uptime is when it was logged, counted from boot.
	Uptime time.Duration
	Kind   Kind
	// Device is the kernel's name for a disk, partition or NVMe controller.
	Device string
	// Sector is in units of 512 bytes.
	Sector uint64
	// Unexplained marks an NVMe read's medium error that came with no status.
	Unexplained bool
	// Trouble is set for a FilesystemTrouble.
	Trouble fact.Trouble
}

var (
	// blk_print_req_error in block/blk-mq.c, and its forms in older kernels.
	blockError = regexp.MustCompile(`^(?:blk_update_request: |print_req_error: )?([A-Za-z/ ]+) error, dev ([\w!-]{1,32}), sector (\d+)(?: op 0x[0-9a-f]+:\((\w+)\))?`)
	nvmeLine   = regexp.MustCompile(`^nvme (nvme\d{1,9}): (?:(I/O .*QID [1-9]\d* timeout|controller is down)|pci function|new ctrl|rescanning namespaces)`)
	// nvme_log_error in drivers/nvme/host/core.c, from Linux 5.18.
	nvmeStatus = regexp.MustCompile(`^(nvme[\dcn]{3,28}): [\w/ ]+\(0x[0-9a-f]+\) @ LBA .*\(sct 0x([0-7]) / sc 0x([0-9a-f]{1,2})\)`)
	nvmePath   = regexp.MustCompile(`^(nvme\d+)c\d+(n\d+)$`)
	capacity   = regexp.MustCompile(`^(?:sd|virtio_blk) \S+ \[(\w{1,32})\] (?:\d+ \d+-byte logical blocks|Attached SCSI)`)
	senseKey   = regexp.MustCompile(`^sd \S+ \[(\w{1,32})\] +(?:tag#\d+ )?Sense Key : (?:(Medium Error|0x3 )|Hardware Error|0x4 )`)
)

// Parse decodes one read of /dev/kmsg, as the kernel's ABI page dev-kmsg
// describes it. It reports false if that is no record.
func Parse(raw string) (Record, bool) {
	header, text, found := strings.Cut(raw, ";")
	fields := strings.SplitN(header, ",", 4)
	if !found || len(fields) < 4 {
		return Record{}, false
	}
	priority, priorityErr := strconv.ParseUint(fields[0], 10, 32)
	seq, seqErr := strconv.ParseUint(fields[1], 10, 64)
	micros, timeErr := strconv.ParseUint(fields[2], 10, 53)
	if priorityErr != nil || seqErr != nil || timeErr != nil {
		return Record{}, false
	}
	var r Record
	// User space can write to the log, but never under facility 0.
	if priority>>3 == 0 {
		line, _, _ := strings.Cut(text, "\n")
		r = classify(line)
	}
	r.Seq, r.Uptime, r.Device = seq, time.Duration(micros)*time.Microsecond, strings.Clone(r.Device)
	return r, true
}

// classify anchors every pattern, since other records quote names that a
// tenant chooses, such as that of a process.
func classify(line string) Record {
	if m := blockError.FindStringSubmatch(line); m != nil {
		sector, _ := strconv.ParseUint(m[3], 10, 64)
		r := Record{Kind: errorKind(m[1], m[4]), Device: nvmePath.ReplaceAllString(m[2], "$1$2"), Sector: sector}
		mayBeRead := m[4] == "" || m[4] == "READ"
		r.Unexplained = r.Kind == MediumError && strings.HasPrefix(r.Device, "nvme") && mayBeRead
		return r
	}
	if m := nvmeStatus.FindStringSubmatch(line); m != nil {
		return Record{Kind: statusKind(m[2], m[3]), Device: nvmePath.ReplaceAllString(m[1], "$1$2")}
	}
	if m := nvmeLine.FindStringSubmatch(line); m != nil {
		if m[2] != "" {
			return Record{Kind: Timeout, Device: m[1]}
		}
		return Record{Kind: Attached, Device: anyNVMe}
	}
	if m := capacity.FindStringSubmatch(line); m != nil {
		return Record{Kind: Attached, Device: m[1]}
	}
	if m := senseKey.FindStringSubmatch(line); m != nil {
		if m[2] == "" {
			return Record{Kind: HardwareSense, Device: m[1]}
		}
		return Record{Kind: MediumSense, Device: m[1]}
	}
	return classifyFilesystem(line)
}

// statusKind picks out the statuses that nvme_error_status maps to BLK_STS_MEDIUM
// although the medium is sound.
func statusKind(codeType, code string) Kind {
	const readOnlyRange, compareFailure, accessDenied, unwrittenBlock = "1/82", "2/85", "2/86", "2/87"
	switch codeType + "/" + code {
	case readOnlyRange, compareFailure, accessDenied, unwrittenBlock:
		return DenialStatus
	default:
		return FaultStatus
	}
}

func errorKind(status, operation string) Kind {
	// Sound disks refuse discards and zeroing.
	switch {
	case operation == "" && status == "critical target":
		return TargetError
	case !slices.Contains([]string{"", "READ", "WRITE", "FLUSH"}, operation):
		return Other
	}
	switch status {
	case "critical medium":
		return MediumError
	case "I/O", "critical target", "protection", "timeout", "device offline", "recoverable transport":
		return IOError
	default:
		return Other
	}
}
