package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"ingest/internal/metadata"
	"ingest/internal/ops/access"
	"ingest/internal/workspace"
)

var _ = register(func(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:     "token",
		GroupID: groupChange,
		Short:   "Create, list or revoke the tokens of the workbench",
		Long: `Tokens say who may use ingest serve. Every request needs one.
An admin may do anything. A viewer or a steward gets tables through grants in the metadata.`,
		Example: "  ingest token create ops --role admin\n  ingest token list",
		Args:    cobra.NoArgs,
		RunE:    func(*cobra.Command, []string) error { return usage("say what to do: token create, list or revoke") },
	}
	command.AddCommand(a.tokenCreate(), a.tokenList(), a.tokenRevoke())
	return command
})

// withTokens makes a command's body of something that works on the tokens.
func (a *app) withTokens(do func(*cobra.Command, []string, access.Tokens) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		w, err := a.openReadOnly()
		if err != nil {
			return err
		}
		db, err := w.DB()
		if err != nil {
			return err
		}
		err = do(command, args, access.NewTokens(db))
		if errors.Is(err, access.ErrName) {
			return usageError{err}
		}
		return err
	}
}

func (a *app) tokenCreate() *cobra.Command {
	command := &cobra.Command{
		Use:     "create NAME",
		Short:   "Make a token, and print it this once",
		Example: "  ingest token create finance --role steward --expires 90d",
		Args:    cobra.ExactArgs(1),
	}
	roleName := command.Flags().String("role", "viewer", "viewer, steward or admin")
	expires := command.Flags().String("expires", "", "how long it works, such as 90d, or until when, such as 2027-01-31 (default: for good)")
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = a.withTokens(func(command *cobra.Command, args []string, tokens access.Tokens) error {
		role, err := access.ParseRole(*roleName)
		if err != nil {
			return usage("--role: %w", err)
		}
		principal := access.Principal{Name: args[0], Role: role}
		if command.Flags().Changed("expires") {
			if principal.ExpiresAt, err = parseExpiry(*expires); err != nil {
				return err
			}
		}
		token, err := tokens.Create(command.Context(), workspace.Actor(), principal)
		if err != nil {
			return err
		}
		env, _, err := a.workspace.Preview(command.Context())
		if err == nil && role != access.Admin && len(access.GrantsOf(env.Graph.Metadata, principal.Name)) == 0 {
			a.warn(fmt.Sprintf("%s has no grants, and so sees no table yet; "+
				"add one to metadata.yaml, such as grants: [{principal: %[1]s, layer: gold}]", principal.Name))
		}
		if *asJSON {
			return printJSON(a.stdout, struct {
				access.Principal
				Token string `json:"token"`
			}{principal, token})
		}
		fmt.Fprintf(a.stderr, "The %s token of %s. Copy it now: only its hash is kept.\n", role, principal.Name)
		_, err = fmt.Fprintln(a.stdout, token)
		return err
	})
	return command
}

// parseExpiry takes a duration from now, a time, or a date, which means its start in UTC.
func parseExpiry(text string) (time.Time, error) {
	life, err := metadata.ParseDuration(text)
	end := time.Now().Add(life)
	for _, layout := range []string{time.DateOnly, time.RFC3339} {
		if err != nil {
			end, err = time.Parse(layout, text)
		}
	}
	if end = end.UTC().Truncate(time.Second); err != nil || !end.After(time.Now()) {
		return end, usage("--expires takes a duration such as 90d, or a date or an RFC 3339 time in the future, not %q", text)
	}
	return end, nil
}

func (a *app) tokenList() *cobra.Command {
	command := &cobra.Command{Use: "list", Short: "Show the tokens' names and roles", Example: "  ingest token list --all", Args: cobra.NoArgs}
	all := command.Flags().Bool("all", false, "show revoked tokens too")
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = a.withTokens(func(command *cobra.Command, _ []string, tokens access.Tokens) error {
		list, err := tokens.List(command.Context())
		list = slices.DeleteFunc(list, func(t access.Token) bool { return !*all && !t.RevokedAt.IsZero() })
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(a.stdout, list)
		case len(list) == 0:
			_, err = fmt.Fprintln(a.stderr, "no tokens, so serve listens only on loopback, and prints an address that signs you in")
			return err
		}
		listing := newTable("NAME", "ROLE", "CREATED", "BY", "STATE")
		for _, t := range list {
			state := "in use"
			switch {
			case t.HasExpired():
				state = "expired at " + t.ExpiresAt.Format(time.RFC3339)
			case !t.RevokedAt.IsZero():
				state = "revoked by " + t.RevokedBy + " at " + t.RevokedAt.Format(time.RFC3339)
			case !t.ExpiresAt.IsZero():
				state += " until " + t.ExpiresAt.Format(time.RFC3339)
			}
			listing.add(t.Name, t.Role.String(), t.CreatedAt.Format(time.RFC3339), t.CreatedBy, state)
		}
		return listing.print(a.stdout)
	})
	return command
}

func (a *app) tokenRevoke() *cobra.Command {
	command := &cobra.Command{
		Use: "revoke NAME", Short: "End a token at once", Example: "  ingest token revoke finance", Args: cobra.ExactArgs(1),
	}
	command.RunE = a.withTokens(func(command *cobra.Command, args []string, tokens access.Tokens) error {
		if err := tokens.Revoke(command.Context(), workspace.Actor(), args[0]); err != nil {
			return err
		}
		if left, err := tokens.Any(command.Context()); err == nil && !left {
			a.warn("that was the last token: create another, or restart serve on loopback for an address that signs you in")
		}
		_, err := fmt.Fprintln(a.stdout, "revoked", oneLine(args[0]))
		return err
	})
	return command
}
