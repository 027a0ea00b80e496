// Package plugin is what kubectl diskwarden does. It reads what the agents
// write on PVs and Nodes, and writes nothing but what an admin
// could write by hand. It never reaches a node, and builds on any system.
package plugin

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/rest"

	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/move"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/cluster"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/document"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// The JSON and YAML output, for programs that read it.
type (
	// VolumeList is the output of List.
	VolumeList = volume.List
	// VolumeDescription is the output of Describe.
	VolumeDescription = volume.Description
	// Volume is a PV, or a retired volume that is still on its node.
	Volume = volume.Volume
)

// Options is what every command shares.
type Options struct {
	API *rest.Config
	genericiooptions.IOStreams
	// ClusterFlags are added to each command that the plugin suggests.
	ClusterFlags []string
	// ChunkSize is how many objects one request lists; 0 is all.
	ChunkSize int64
	// Patience is how long an agent, or the API server, may leave a command
	// without an answer. It does not limit a wipe.
	Patience time.Duration
}

// Plugin runs commands against one cluster. Package replace builds on the same parts.
type Plugin struct {
	API     *cluster.Client
	Console Console
	Shell   volume.Shell
	Mover   move.Mover

	patience time.Duration
	records  *diskrecord.Client
	// name is the user's, once approver has asked for it.
	askName sync.Once
	name    string
	// rehearsed counts the writes that the API server has accepted in a dry run.
	rehearsed    atomic.Int64
	sayRehearsed sync.Once
}

// New makes no call to the cluster yet.
func New(o Options) (*Plugin, error) {
	if o.ChunkSize < 0 || o.Patience <= 0 {
		return nil, fmt.Errorf("--chunk-size must be 0 or more and --patience above 0, and they are %d and %s", o.ChunkSize, o.Patience)
	}
	// Few calls run at once, so a client-side limit would only slow the pages down.
	config := rest.CopyConfig(o.API)
	config.QPS = -1
	api, err := cluster.New(config, o.ChunkSize)
	records, recordsErr := diskrecord.NewClient(config)
	if err = cmp.Or(err, recordsErr); err != nil {
		return nil, fmt.Errorf("cannot make a Kubernetes client: %w", err)
	}
	mover, err := move.NewMover(api.Typed, config)
	return &Plugin{API: api, records: records, Mover: mover, Console: Console{IOStreams: o.IOStreams}, Shell: o.ClusterFlags, patience: o.Patience}, err
}

// Format is a value of --output.
type Format string

// The formats. Wide and Name are for List only.
const (
	Text Format = ""
	Wide Format = "wide"
	Name Format = "name"
	JSON Format = "json"
	YAML Format = "yaml"
)

// checkPage is for the commands that print one page or document.
func (f Format) checkPage() error {
	if f != Text && f != JSON && f != YAML {
		return fmt.Errorf("--output %q is not known; use json or yaml", f)
	}
	return nil
}

// show prints a document, or as Text its page.
func (p *Plugin) show(format Format, whole any, page func() string) error {
	if format == Text {
		return p.Console.write(p.Console.Out, page())
	}
	return document.Write(p.Console.Out, document.Format(format), whole)
}
