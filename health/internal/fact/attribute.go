package fact

import (
	"slices"
	"strings"
)

// No standard gives ATA attributes a meaning. The names come from the drive
// database of smartmontools, by way of smartctl or smart.go, and overrule what
// an ID usually means.

// The IDs of attributes that are not about errors.
const (
	IDAirflowTemperature = 190
	IDTemperature        = 194
	// IDLifeLeft is that on most flash, yet called a temperature by default.
	IDLifeLeft = 231
)

// Attribute is one ATA SMART attribute.
type Attribute struct {
	ID                 uint8
	Name               string
	PreFail            bool
	Current, Threshold uint8
	Raw                uint64
}

// Named reports whether the name holds one of these lower-case words.
func (a Attribute) Named(words ...string) bool {
	name := strings.ToLower(a.Name)
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(name, word) })
}

// IsTemperature reports whether the attribute recovers when the drive cools.
func (a Attribute) IsTemperature() bool {
	switch a.ID {
	case IDAirflowTemperature, IDTemperature:
		return a.Name == "" || a.Named("temp", "unknown", "unnamed")
	case IDLifeLeft:
		return false
	default:
		return a.Named("temperature")
	}
}

// IsAgeing reports whether the attribute trips from use alone.
func (a Attribute) IsAgeing() bool { return a.IsWear() || a.ID == IDLifeLeft }

// IsWear reports whether the attribute is named as a measure of rated endurance.
func (a Attribute) IsWear() bool {
	return a.Named("wear_leveling_count", "media_wearout", "life_left", "lifetime_remain", "lifetime_left", "life_remain", "remaining_life", "lifetime_used", "rated_life") &&
		!a.Named("workld", "workload")
}
