"""The second stage: tools and schemas become grammars."""
