package health

import (
	"slices"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

// stack holds the views of a volume's devices, by kernel name.
type stack map[string]view

func (s stack) faults(v discovery.Volume) []Fault {
	if v.Device != nil {
		return s.layer(v.Device).AllFaults()
	}
	// btrfs has members but no device above them.
	var faults []Fault
	for _, d := range v.Stack {
		if !slices.ContainsFunc(d.Above, func(above *discovery.BlockDevice) bool { return slices.Contains(v.Stack, above) }) {
			faults = append(faults, s.layer(d).AllFaults()...)
		}
	}
	return faults
}

var redundancies = map[discovery.DeviceKind]policy.Redundancy{discovery.KindMultipath: policy.AnyPath, discovery.KindRAID: policy.Array}

func (s stack) layer(d *discovery.BlockDevice) policy.Layer {
	own := s[d.Name]
	l := policy.Layer{Name: d.Name, Faults: slices.Clone(own.faults), Redundancy: redundancies[d.Kind], Margin: own.margin, Inactive: own.inactive}
	if len(s) > 1 {
		for i := range l.Faults {
			l.Faults[i].Text = d.Name + ": " + l.Faults[i].Text
		}
	}
	for _, member := range d.Below {
		l.Below = append(l.Below, s.layer(member))
	}
	return l
}
