"""What a text must be, and the tokens that spell such texts. It needs neither torch nor the loop."""
