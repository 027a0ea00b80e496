//go:build linux

package discovery

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// Selector picks whole disks by what they are. Every field that is set must
// agree; within a list, one item is enough.
type Selector struct {
	// ByID holds globs for names in /dev/disk/by-id.
	ByID []string `json:"byID"`
	// Model holds globs for the disk's model.
	Model      []string    `json:"model"`
	Transport  []Transport `json:"transport"`
	Rotational *bool       `json:"rotational"`
	MinSize    int64       `json:"minSize" unit:"bytes"`
	MaxSize    int64       `json:"maxSize" unit:"bytes"`
	// Exclude holds globs for by-id names, serial numbers and models.
	Exclude []string `json:"exclude"`
}

// UnmarshalText accepts a transport in any letter case.
func (t *Transport) UnmarshalText(text []byte) error {
	known := []Transport{
		TransportNVMe, TransportSATA, TransportSAS, TransportSCSI, TransportUSB, TransportVirtio, TransportLoop, TransportOther,
		TransportISCSI, TransportFibreChannel, TransportSRP, TransportNVMeOF, TransportCloud, TransportNetwork,
	}
	*t = Transport(strings.ToLower(string(text)))
	if !slices.Contains(known, *t) {
		return fmt.Errorf("%q is not a transport; use one of %v", text, known)
	}
	return nil
}

// Validate names what is wrong with the selector, and the fix.
func (s Selector) Validate() error {
	for _, glob := range slices.Concat(s.ByID, s.Model, s.Exclude) {
		if _, err := path.Match(glob, ""); err != nil {
			return fmt.Errorf("%q is not a valid glob; close its brackets or escape them", glob)
		}
	}
	byName, bySize := len(s.ByID)+len(s.Model)+len(s.Transport) > 0, s.MinSize != 0 || s.MaxSize != 0
	switch {
	case !byName && !bySize && s.Rotational == nil:
		return errors.New(`this selector would take every disk; if that is meant, write byID: ["*"]`)
	case s.MaxSize != 0 && s.MaxSize < s.MinSize:
		return errors.New("maxSize is below minSize, so no disk could match; swap them")
	}
	return nil
}

// Rejects lists every reason why the selector does not pick c.
func (s Selector) Rejects(c Candidate) []string {
	var reasons []string
	reject := func(wrong bool, reason string) {
		if wrong {
			reasons = append(reasons, reason)
		}
	}
	d, disk := c.Device, c.hardware()
	reject(len(s.ByID) > 0 && !anyMatch(s.ByID, c.Names...), fmt.Sprintf("no by-id name matches %q", s.ByID))
	reject(len(s.Model) > 0 && !anyMatch(s.Model, disk.Disk.Model), fmt.Sprintf("model %q does not match %q", disk.Disk.Model, s.Model))
	if network := disk.Network; network != "" {
		reject(!slices.Contains(s.Transport, network), fmt.Sprintf("it is reached over a network, and may be another driver's volume; to take it, add %s to the selector's transport", network))
	} else {
		reject(len(s.Transport) > 0 && !slices.Contains(s.Transport, disk.Transport), fmt.Sprintf("transport %s is not in %v", disk.Transport, s.Transport))
	}
	reject(s.Rotational != nil && *s.Rotational != d.Rotational, fmt.Sprintf("rotational is %t", d.Rotational))
	reject(d.Size < s.MinSize, fmt.Sprintf("%d bytes is below minSize", d.Size))
	reject(s.MaxSize != 0 && d.Size > s.MaxSize, fmt.Sprintf("%d bytes is above maxSize", d.Size))
	reject(anyMatch(s.Exclude, append([]string{disk.Disk.Serial, disk.Disk.Model}, c.Names...)...), "it is excluded")
	return reasons
}

func anyMatch(globs []string, texts ...string) bool {
	for _, glob := range globs {
		for _, text := range texts {
			// A model may hold a slash, which a glob's star would stop at.
			flat := strings.NewReplacer("/", "\x00")
			if ok, _ := path.Match(flat.Replace(strings.TrimPrefix(glob, "/dev/disk/by-id/")), flat.Replace(text)); ok && text != "" {
				return true
			}
		}
	}
	return false
}
