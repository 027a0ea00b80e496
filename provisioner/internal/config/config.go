// Package config owns the agent's configuration: a directory with one YAML
// file per key, as a mounted ConfigMap gives it. It reads files and nothing else.
package config

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/health"
)

// Config is one valid configuration. It is never changed once loaded.
type Config struct {
	Classes           map[string]*Class   `json:"storageClassMap"`
	NodeLabelsForPV   []string            `json:"nodeLabelsForPV"`
	LabelsForPV       map[string]string   `json:"labelsForPV"`
	UseAlphaAPI       bool                `json:"useAlphaAPI"`
	UseJobForCleaning bool                `json:"useJobForCleaning"`
	JobTolerations    []corev1.Toleration `json:"jobTolerations"`
	MinResyncPeriod   time.Duration       `json:"minResyncPeriod"`
	UseNodeNameOnly   bool                `json:"useNodeNameOnly"`
	SetPVOwnerRef     bool                `json:"setPVOwnerRef"`
	RemoveStartTaint  bool                `json:"removeNodeNotReadyTaint"`
	StartTaintKey     string              `json:"provisionerNotReadyNodeTaintKey"`
	Health            health.Config       `json:"health"`
	Wiping            Wiping              `json:"wiping"`
	ObserveOnly       bool                `json:"observeOnly"`

	// Warnings holds what was understood but looks like a mistake.
	Warnings []string `json:"-"`
	// Outdated says that this stays in force only because its successor has a mistake.
	Outdated bool `json:"-"`
}

// Wiping limits the load of all wipes on a node together.
type Wiping struct {
	// Parallel is how many disks may be wiped or read in full at once. It is nil
	// unless an admin has set it.
	Parallel *int `json:"parallel"`
	// Bandwidth is in bytes per second; 0 is no cap.
	Bandwidth int64 `json:"bandwidth" unit:"bytes"`
}

// Default is the configuration of an empty directory.
func Default() *Config {
	return &Config{MinResyncPeriod: 5 * time.Minute, Health: health.DefaultConfig()}
}

// SortedClasses lists the classes by name. Of two that want one entry, the
// first gets it.
func (c *Config) SortedClasses() []*Class {
	classes := make([]*Class, 0, len(c.Classes))
	for _, name := range slices.Sorted(maps.Keys(c.Classes)) {
		classes = append(classes, c.Classes[name])
	}
	return classes
}

// MountDirs lists the discovery directories as this process sees them.
func (c *Config) MountDirs() []string {
	var dirs []string
	for _, class := range c.SortedClasses() {
		dirs = append(dirs, class.MountDir)
	}
	return dirs
}
