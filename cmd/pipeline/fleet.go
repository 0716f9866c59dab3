package main

import (
	"context"
	"encoding/json"
	"fmt"
	"text/tabwriter"

	"github.com/draftgate/draftgate/pipeline/cluster"
)

// fleet prints the devices of every node.
func (a *app) fleet(ctx context.Context, url string, asJSON bool) error {
	nodes, err := cluster.List(ctx, url)
	if err != nil {
		return err
	}
	if len(nodes) == 0 {
		a.log.Warn().Msg("the fleet has no node")
	}
	table := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	for _, node := range nodes {
		if asJSON {
			if err := json.NewEncoder(a.stdout).Encode(node); err != nil {
				return err
			}
			continue
		}
		for _, d := range node.Devices {
			fmt.Fprintf(table, "%s\tsessions: %d\t%s\t%s\n",
				printable(node.URI), node.Sessions, printable(d.Name), printable(d.Description))
		}
	}
	return table.Flush()
}
