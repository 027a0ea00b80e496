package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// settle fills in the defaults, and checks what the types alone cannot.
func (d *decoder) settle(c *Config, stateDir string) {
	for _, name := range slices.Sorted(maps.Keys(c.Classes)) {
		if c.Classes[name] == nil {
			c.Classes[name] = &Class{}
		}
		c.Classes[name].Name = name
		d.settleClass(c.Classes[name], stateDir)
		if len(d.errs) >= maxErrors {
			return // to find the line of a mistake may take a search of every key
		}
	}
	d.checkDirectories(c)
	d.checkPVLabels(c.LabelsForPV, "labelsForPV")
	for i, key := range c.NodeLabelsForPV {
		if len(validation.IsQualifiedName(key)) > 0 {
			d.warn(d.at("nodeLabelsForPV."+strconv.Itoa(i)), fmt.Sprintf("no node can have the label %q; write one `- name` per line", key))
		}
	}
	if err := c.Health.Validate(); err != nil {
		d.fail(d.atMentioned("health", err), err)
	}
	c.MinResyncPeriod = cmp.Or(c.MinResyncPeriod, Default().MinResyncPeriod)
	d.require(c.MinResyncPeriod >= time.Second, "minResyncPeriod", "is under a second; the default is 5m")
	d.require(c.Wiping.Parallel == nil || *c.Wiping.Parallel > 0, "wiping.parallel", "must be at least 1, or nothing would ever be wiped")
	if c.RemoveStartTaint && c.StartTaintKey == "" {
		d.warn(d.at("removeNodeNotReadyTaint"), "has no effect until provisionerNotReadyNodeTaintKey names the taint")
	}
	if c.UseAlphaAPI {
		d.warn(d.at("useAlphaAPI"), "the alpha annotation is written, and spec.nodeAffinity too: Kubernetes refuses a local PV without it")
	}
	if len(c.Classes) == 0 {
		d.warn(d.at("storageClassMap"), "names no class, so no volume will be published")
	}
}

func (d *decoder) checkLabels(labels map[string]string, parent string) {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		problems := slices.Concat(validation.IsQualifiedName(key), validation.IsValidLabelValue(labels[key]))
		d.require(len(problems) == 0, parent+"."+key, "is not a usable label: "+strings.Join(problems, "; "))
	}
}

func (d *decoder) checkPVLabels(labels map[string]string, parent string) {
	d.checkLabels(labels, parent)
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		d.require(!strings.HasPrefix(key, marks.Prefix), parent+"."+key, "is not a usable label: the prefix "+marks.Prefix+" is the agent's own")
	}
}

func (d *decoder) require(ok bool, key, otherwise string) {
	if !ok {
		d.fail(d.at(key), errors.New(otherwise))
	}
}

// atMentioned finds the line of the key under parent that err speaks of.
func (d *decoder) atMentioned(parent string, err error) place {
	found, first := d.at(parent), len(err.Error())
	for _, key := range slices.Sorted(maps.Keys(d.lines)) {
		if name, ok := strings.CutPrefix(key, parent+"."); ok {
			if i := strings.Index(err.Error(), name); i >= 0 && i <= first {
				found.line, first = d.lines[key], i
			}
		}
	}
	return found
}

func (d *decoder) settleClass(c *Class, stateDir string) {
	key := "storageClassMap." + c.Name
	d.require(len(validation.IsDNS1123Subdomain(c.Name)) == 0, key,
		"is not a StorageClass name (lower-case letters, digits, - and .); if it is a field, indent it under its class")
	if len(c.Devices) > 0 {
		c.HostDir = cmp.Or(c.HostDir, filepath.Join(stateDir, "devices", c.Name))
		c.MountDir = cmp.Or(c.MountDir, c.HostDir)
	}
	d.settleDirectory(&c.HostDir, key+".hostDir", "the discovery directory on the node")
	d.settleDirectory(&c.MountDir, key+".mountDir", "where the pod mounts hostDir, usually the same path")
	d.fail(d.at(key+".volumeMode"), choose(&c.VolumeMode, corev1.PersistentVolumeFilesystem, corev1.PersistentVolumeBlock))
	d.fail(d.at(key+".accessMode"), choose(&c.AccessMode, corev1.ReadWriteOnce, corev1.ReadWriteOncePod, corev1.ReadOnlyMany, corev1.ReadWriteMany))
	d.fail(d.at(key+".existingData"), choose(&c.ExistingData, Hold, Wipe, Publish))
	d.fail(d.at(key+".removeAbsent"), choose(&c.RemoveAbsent, Approval, Automatic))
	d.fail(d.at(key+".degradedDisks"), choose(&c.DegradedDisks, Offer, Withhold))
	d.fail(d.at(key+".unzeroedPools"), choose(&c.UnzeroedPools, Withhold, Offer))
	d.fail(d.at(key+".capacity"), choose(&c.Capacity, Share, Whole))
	if c.FirstCheck != "" {
		d.fail(d.at(key+".firstCheck"), choose(&c.FirstCheck, Full, Sample, BurnIn))
	}
	d.require(c.FirstCheck != BurnIn || len(c.Selector) == 0, key+".firstCheck",
		"cannot be BurnIn with selector: a shared disk may be in use on another node; use Full")
	d.require(c.ExistingData == Hold || len(c.Selector) == 0, key+".existingData",
		"cannot be used with selector: a shared disk may be in use on another node; use Hold and approve each volume")

	d.settlePattern(c, key+".namePattern")
	d.require(len(c.Devices) == 0 || c.NamePattern == "*", key+".namePattern", "cannot be used with devices, whose links the agent names; use byID or exclude")
	for i, selector := range c.Devices {
		d.fail(d.at(key+".devices."+strconv.Itoa(i)), selector.Validate())
	}
	d.checkLabels(c.NodeSelector, key+".nodeSelector")
	d.checkPVLabels(c.LabelsForPV, key+".labelsForPV")
	d.settleCleaning(c, key)
	d.checkPrepare(c, key)
}

func (d *decoder) settlePattern(c *Class, key string) {
	// Every scan tries each glob on each entry.
	const maxPattern = 4096
	if c.NamePattern = cmp.Or(c.NamePattern, "*"); len(c.NamePattern) > maxPattern {
		d.fail(d.at(key), fmt.Errorf("is longer than %d bytes; use fewer and wider globs", maxPattern))
		return
	}
	globs := c.globs()
	for _, glob := range globs {
		if _, err := filepath.Match(glob, ""); err != nil {
			d.fail(d.at(key), fmt.Errorf("%q is not a valid glob; close its brackets or escape them", glob))
			return
		}
	}
	if i := slices.IndexFunc(globs, func(glob string) bool { return glob != strings.TrimSpace(glob) }); i >= 0 {
		d.warn(d.at(key), fmt.Sprintf("the space in %q is part of the glob; remove it unless names have it", globs[i]))
	}
}

func (d *decoder) checkPrepare(c *Class, key string) {
	p := c.Prepare
	d.require(p.Partitions >= 0 && p.Partitions <= layout.MaxPartitions, key+".prepare.partitions", fmt.Sprintf("must be from 1 to %d; remove it for none", layout.MaxPartitions))
	d.require(p.MinDisks == 0 || p.MinDisks > 0 && p.Stripe, key+".prepare.minDisks", "counts the disks of a stripe; give a positive number and stripe: true, or remove it")
	if p.IsZero() {
		return
	}
	d.require(len(c.Selector) == 0, key+".prepare", "cannot be used with selector, since other nodes could not put a shared disk together; remove one of the two")
	d.require(c.ExistingData != Publish, key+".existingData", "cannot be Publish in a class that prepares its disks; use Hold or Wipe")
	byDrive := c.Wipe.Method == cleaner.MethodNVMeFormat || c.Wipe.Method == cleaner.MethodNVMeSanitize
	d.require(!byDrive || p.Encrypt, key+".wipe.method", "erases a whole drive, which a stripe or a partition is not; use Auto")
}

func (d *decoder) settleCleaning(c *Class, key string) {
	command := c.BlockCleanerCommand
	d.require(command == nil || len(command) > 0 && command[0] != "", key+".blockCleanerCommand", "is empty; remove it to use the native wipe")
	if len(command) == 1 && strings.Contains(command[0], " ") {
		d.warn(d.at(key+".blockCleanerCommand"), "is run without a shell, so this is one program name; give each argument as its own list item")
	}
	d.require(c.Wipe.Delay >= 0, key+".wipe.delay", "is negative; use a duration such as 1h, or remove it")
	if err := c.Wipe.Validate(); err != nil {
		d.fail(d.atMentioned(key+".wipe", err), err)
	}
}

func (d *decoder) settleDirectory(dir *string, key, meaning string) {
	*dir = strings.TrimSpace(*dir)
	d.require(*dir != "", key, "is missing; set it to "+meaning)
	d.require(*dir == "" || filepath.IsAbs(*dir), key, fmt.Sprintf("%q is not an absolute path; start it with /", *dir))
	*dir = filepath.Clean(*dir)
	d.require(*dir != "/", key, "is the root directory, whose entries are the system's own mounts; use a directory of its own")
}

// checkDirectories refuses one mountDir for two hostDirs: a PV would then name
// another disk than the one that was checked.
func (d *decoder) checkDirectories(c *Config) {
	first := map[string]*Class{}
	for _, class := range c.SortedClasses() {
		other := cmp.Or(first[class.MountDir], class)
		first[class.MountDir] = other
		d.require(other.HostDir == class.HostDir, "storageClassMap."+class.Name+".mountDir",
			fmt.Sprintf("is also the mountDir of %s, which has another hostDir; give each hostDir its own mountDir", other.Name))
	}
}
