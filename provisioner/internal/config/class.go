package config

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
)

// Class says where the volumes of one StorageClass are found, and how they
// are treated.
type Class struct {
	Name string `json:"-"`

	HostDir             string                            `json:"hostDir"`
	MountDir            string                            `json:"mountDir"`
	BlockCleanerCommand []string                          `json:"blockCleanerCommand"`
	VolumeMode          corev1.PersistentVolumeMode       `json:"volumeMode"`
	AccessMode          corev1.PersistentVolumeAccessMode `json:"accessMode"`
	FSType              string                            `json:"fsType"`
	NamePattern         string                            `json:"namePattern"`
	Selector            []corev1.NodeSelectorTerm         `json:"selector"`

	FirstCheck    FirstCheck           `json:"firstCheck"`
	Capacity      Capacity             `json:"capacity"`
	UnzeroedPools Withholding          `json:"unzeroedPools"`
	ExistingData  ExistingData         `json:"existingData"`
	RemoveAbsent  RemoveAbsent         `json:"removeAbsent"`
	DegradedDisks Withholding          `json:"degradedDisks"`
	Wipe          WipeSettings         `json:"wipe"`
	Devices       []discovery.Selector `json:"devices"`
	Prepare       Prepare              `json:"prepare"`

	NodeSelector map[string]string `json:"nodeSelector"`
	LabelsForPV  map[string]string `json:"labelsForPV"`
	// Matched says that NodeSelector picks this node.
	Matched bool `json:"-"`
}

// Prepare is what the class builds from its blank disks.
type Prepare struct {
	layout.Shape
	// MinDisks is how many disks a stripe waits for.
	MinDisks int `json:"minDisks"`
}

// WipeSettings is how a class's volumes are wiped, and when.
type WipeSettings struct {
	cleaner.Settings
	// Delay is how long a released volume keeps its data.
	Delay time.Duration `json:"delay"`
}

// ExistingData is what happens to data on a volume that was never offered.
type ExistingData string

// The choices for existingData.
const (
	Hold    ExistingData = "Hold"
	Wipe    ExistingData = "Wipe"
	Publish ExistingData = "Publish"
)

// RemoveAbsent is who confirms that a used disk is gone for good.
type RemoveAbsent string

// The choices for removeAbsent.
const (
	Approval  RemoveAbsent = "Approval"
	Automatic RemoveAbsent = "Automatic"
)

// Withholding is whether a new claim may get a volume that has some flaw.
type Withholding string

// The choices for degradedDisks and unzeroedPools.
const (
	Offer    Withholding = "Offer"
	Withhold Withholding = "Withhold"
)

// FirstCheck is how much of a new device is read before it is offered. Where it is
// empty, that depends on the disk.
type FirstCheck string

// The choices for firstCheck.
const (
	Full   FirstCheck = "Full"
	Sample FirstCheck = "Sample"
	BurnIn FirstCheck = "BurnIn"
)

// Samples reports whether a sample is enough for a new device.
func (c *Class) Samples(instanceStore bool) bool {
	return c.FirstCheck == Sample || c.FirstCheck == "" && instanceStore
}

// Capacity is what a directory promises of a filesystem that it shares.
type Capacity string

// The choices for capacity.
const (
	Share Capacity = "Share"
	Whole Capacity = "Whole"
)

func (c *Class) globs() []string {
	return strings.FieldsFunc(c.NamePattern, func(r rune) bool { return r == ',' })
}

// Takes reports whether namePattern admits an entry.
func (c *Class) Takes(entry string) bool {
	for _, glob := range c.globs() {
		if ok, _ := filepath.Match(glob, entry); ok {
			return true
		}
	}
	return false
}

// Selects reports whether one of the class's device selectors picks a disk.
func (c *Class) Selects(disk discovery.Candidate) bool {
	return c.Applies() && slices.ContainsFunc(c.Devices, func(s discovery.Selector) bool { return len(s.Rejects(disk)) == 0 })
}

// Cleaning gives the class's wipe settings, and the command that replaces the
// native wipe of a device, if any. Upstream's scripts stand for native
// methods, which the class's own wipe.method overrules.
func (c *Class) Cleaning() (settings cleaner.Settings, command []string) {
	settings = c.Wipe.Settings
	script, native := cleaner.Native(c.BlockCleanerCommand)
	if !native {
		return settings, c.BlockCleanerCommand
	}
	if settings.Method == "" {
		settings.Method, settings.Passes = script.Method, script.Passes
	}
	return settings, nil
}

// Command is blockCleanerCommand, or upstream's default for it.
func (c *Class) Command() []string {
	if len(c.BlockCleanerCommand) == 0 {
		return []string{"/scripts/quick_reset.sh"}
	}
	return c.BlockCleanerCommand
}

// choose settles a value that has a fixed set of spellings, in any letter
// case. The first choice is the default.
func choose[T ~string](value *T, choices ...T) error {
	for _, choice := range choices {
		if *value == "" || strings.EqualFold(string(*value), string(choice)) {
			*value = choice
			return nil
		}
	}
	return fmt.Errorf("%q is not a choice here; use one of %v", *value, choices)
}

// ClassSelecting gives the first class, by name, with a selector that picks the device.
func (c *Config) ClassSelecting(device discovery.Candidate) *Class {
	for _, class := range c.SortedClasses() {
		if class.Selects(device) {
			return class
		}
	}
	return nil
}
